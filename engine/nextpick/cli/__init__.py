"""The root of the command line, and the commands that need only the engine."""
