"""The ONNX implementation of `Exporter`, which runs on ONNX Runtime."""
