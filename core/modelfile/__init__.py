"""The model folder: its manifest, its arrays, and a store that reads them in place."""
