"""Fast operators: Numba CPU kernels, a oneDNN linear layer and Mamba's selective scan.

Most modules here load Numba, which is slow to import, so callers import them on first use.
"""
