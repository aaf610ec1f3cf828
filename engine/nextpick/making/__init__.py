"""How a version is made: stages, each in a process of its own, that pass a folder along."""
