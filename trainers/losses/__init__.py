"""Reweighting techniques, one a file."""
