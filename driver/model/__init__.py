"""From the options and the data to a model's spec."""
