"""Reranking, in the form that Jina and Cohere gave it and both engines speak."""
