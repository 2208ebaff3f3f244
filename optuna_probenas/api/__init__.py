"""The public functions `search`, `train`, `run` and `evaluate`.

Each builds the configuration from its keywords, calls the implementation and writes the report.
"""
