"""A package, so that the browser and the service end with these tests."""
