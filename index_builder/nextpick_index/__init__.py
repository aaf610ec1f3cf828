"""Builds FAISS indexes of item vectors, and checks their recall against exact search."""
