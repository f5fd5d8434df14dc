"""A saved model in other forms."""
