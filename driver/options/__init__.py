"""The option table and its parsing. Standard library only, so that help answers at once."""
