"""The CNN family: MobileNetV3-style networks of inverted residual blocks."""
