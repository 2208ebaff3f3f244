"""Cost metrics of a model, and latency benchmarks on this machine or on a device over SSH."""
