"""Code that runs on target devices: inference with a bundle, and latency benchmarks.

Every module here is valid Python 3.8 and needs at most NumPy, Pillow and ONNX Runtime. Devices do
not have this package installed, so `scripts` joins the modules into standalone scripts. The
top-level names of the modules that make up one script must therefore be unique.
"""
