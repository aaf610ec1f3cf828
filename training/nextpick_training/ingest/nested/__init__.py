"""Turns the objects and lists in a raw table's cells into plain columns and rows.

`flatten.flatten` is the entry point. `objects` gives each key a column, and `lists` gives each
element a row. `item_lists` chooses those lists, and `limits` bounds the work.
"""
