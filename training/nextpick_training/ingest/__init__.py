"""Reading event, item and user files into a Dataset. The rules are in docs/input.md."""
