"""Values and type aliases that training and inference must agree on."""

from typing import Tuple

# Height and width, in pixels.
Shape = Tuple[int, int]
# The values that map to black and to white in images of more than 8 bits per channel.
IntensityRange = Tuple[float, float]

# The version of model.json.
BUNDLE_FORMAT = 2

CPU_PROVIDER = "CPUExecutionProvider"

# Task names, as stored in model.json.
CLASSIFY = "classify"
DETECT = "detect"
SEGMENT = "segment"

# Resize modes, as stored in model.json.
RESIZE_STRETCH = "stretch"
RESIZE_CENTER_CROP = "centre"

FULL_INTENSITY_RANGE = (0.0, 65536.0)

# Normalization of pixel values in [0, 1]. It is the same for all channels.
PIXEL_MEAN = 0.45
PIXEL_STD = 0.25
