"""FSCIL methods, one a file. `method` and `session` are their interface."""
