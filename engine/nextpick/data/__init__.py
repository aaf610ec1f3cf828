"""Events, IDs and attributes as flat arrays that can be saved plainly and memory-mapped."""
