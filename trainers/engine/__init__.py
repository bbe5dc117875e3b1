"""What every training runs on: the loop, checkpoints, the device and randomness."""
