"""From data paths and options to sources of rows."""
