"""The HTML page that each run saves with its model."""
