"""What club can serve: models, their variants, and grammars."""
