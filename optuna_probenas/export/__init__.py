"""Conversion of PyTorch modules to deployable files: export, quantization and inference."""
