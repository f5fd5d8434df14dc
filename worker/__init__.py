"""Workers: reading, caching and batching rows, the training step, and scoring."""
