"""The use cases: everything that a command does, as a function."""
