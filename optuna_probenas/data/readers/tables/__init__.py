"""Readers of tables of images, boxes or classes: CSV and Hugging Face metadata files."""
