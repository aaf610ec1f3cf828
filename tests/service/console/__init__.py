"""A package, so that the service ends with these tests."""
