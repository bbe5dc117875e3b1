"""What every training runs on: the device, the solvers, the loop and its checkpoints."""
