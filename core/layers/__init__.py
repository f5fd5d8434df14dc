"""Layers: each computes its output and records how to pass a gradient back."""
