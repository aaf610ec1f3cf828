"""Finding candidate items for a request. Each model that does so is called a recall path.

`base` has the interface of a path, `uses` says where it is used, and `context` has its input. The
paths themselves are in `paths`, and most of them build on `neighbours` or `vectors`.
"""
