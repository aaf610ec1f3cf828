"""Settings: the config file, variables and flags, and the types that they are checked with."""
