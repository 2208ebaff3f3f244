"""Architectures, their search spaces and cost formulas, and the layers that they share."""
