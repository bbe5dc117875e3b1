"""Heads: other ways to score a trained model's features, one file each."""
