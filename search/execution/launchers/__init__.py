"""Slurm and Ray only place `search worker` processes. The database coordinates them."""
