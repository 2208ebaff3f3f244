"""The networks of public tabular NAS benchmarks, rebuilt from their descriptions."""
