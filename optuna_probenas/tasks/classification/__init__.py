"""Image classification: one class label per image."""
