"""From paths to `Rows`: any range of an input can be read by its row numbers."""
