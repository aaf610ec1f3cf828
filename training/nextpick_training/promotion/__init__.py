"""The promotion gate, which compares a new version with the live one before it goes live.

`baseline` is the entry point. It collects findings about the data (`coverage`, `surges`), and
the training stages add findings about the models (`comparison`). `verdict` turns the findings into
a decision, and `streak` lets a lasting change through. `items_file` judges the items file.
"""
