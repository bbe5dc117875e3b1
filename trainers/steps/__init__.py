"""Optimizer techniques, one a file: how a batch's loss becomes gradients."""
