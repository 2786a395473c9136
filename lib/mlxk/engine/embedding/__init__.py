"""Encoder models: embedding models turn texts into vectors, and rerankers score them."""
