"""Choices that a job makes on validation images: its head, and the offset of new classes."""
