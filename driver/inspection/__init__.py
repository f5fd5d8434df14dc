"""`shardfm inspect`: what a model holds, and why it gives a row its score."""
