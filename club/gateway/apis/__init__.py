"""The APIs, one folder each, listed in `registry`. Each declares its routes, errors and keep-alive. No I/O."""
