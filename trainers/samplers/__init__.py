"""Resampling techniques, one a file: which images make a batch, and how they are mixed."""
