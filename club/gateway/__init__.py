"""One OpenAI-compatible address in front of whatever stack runs."""
