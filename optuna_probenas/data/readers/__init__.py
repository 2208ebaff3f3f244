"""Readers that turn a directory tree or in-memory images into an `ImageDataset`."""
