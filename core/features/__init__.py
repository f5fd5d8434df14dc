"""How input becomes keys and values. Fixed before training, saved, and repeated at scoring."""
