"""What `search fit` trains: a head on a pretrained backbone, with all classes at once."""
