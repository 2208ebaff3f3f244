"""Semantic segmentation: one class label per pixel."""
