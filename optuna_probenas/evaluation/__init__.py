"""Evaluation of trained bundles: test metrics, model comparison and error analysis."""
