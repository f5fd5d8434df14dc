"""The driver's side of training: the plan, the epochs, checkpoints and recovery."""
