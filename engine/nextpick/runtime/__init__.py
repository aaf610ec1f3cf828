"""The live version joined to the store: following its changes, and writing to it."""
