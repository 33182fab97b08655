"""Embeddings, in OpenAI's form and in llama.cpp's own."""
