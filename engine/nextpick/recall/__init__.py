"""Finding candidate items for a request: the recall paths, and the parts that they share."""
