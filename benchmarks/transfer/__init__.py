"""Comparison of `probenas run` with fine-tuning unpruned pretrained models."""
