"""What the lists earn: logging them, crediting events to them, and experiments."""
