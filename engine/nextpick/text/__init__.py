"""Text models: getting their files from a hub or a folder, and embedding texts with them."""
