"""The torch networks. Only the processes that fit them import this package."""
