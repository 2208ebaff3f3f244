"""Speed and memory benchmarks of the package's commands, functions and kernels."""
