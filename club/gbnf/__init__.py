"""GBNF for both engines: parse, lint, emit, match and bound. Text in, values out."""
