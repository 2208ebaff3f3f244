"""Mamba's selective scan. `functional` is the entry point, and selects an implementation."""
