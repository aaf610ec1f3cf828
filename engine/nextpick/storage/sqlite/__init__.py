"""The SQLite back end, which the workers on one machine share."""
