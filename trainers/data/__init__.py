"""Datasets and their splits. Only `views` imports torch, so a study is planned without it."""
