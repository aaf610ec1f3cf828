"""Item vectors into FAISS indexes, checked against exact search."""
