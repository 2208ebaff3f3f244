"""Kernels for data augmentation: bilinear resampling from uint8 to float32, and color jitter."""

import numpy as np

from optuna_probenas.ops.jit import Array, compile_kernel


@compile_kernel
def resample(start: int, stop: int, images: Array, y: Array, x: Array, output: Array) -> None:
    """Sample each image bilinearly on a separable grid, replicating its border.

    Args:
        start: Index of the first image to process.
        stop: Index after the last image to process.
        images: (batch, height, width, 3) uint8 pixels.
        y: (batch, out_height) source coordinate of each output row, from -1 to 1.
        x: (batch, out_width) source coordinate of each output column, from -1 to 1.
        output: (batch, out_height, out_width, 3) float32 array that receives the result.
    """
    _, height, width, _ = images.shape
    # The extra pixel is the right neighbor of the last column, which has weight zero.
    blended_row = np.zeros(3 * width + 3, np.float32)
    left_offsets = np.empty(x.shape[1], np.uint32)
    right_weights = np.empty(x.shape[1], np.float32)
    for b in range(start, stop):
        for j in range(x.shape[1]):
            source_x = min(max((x[b, j] + 1) * width / 2 - 0.5, 0), width - 1)
            left_offsets[j] = 3 * int(source_x)
            right_weights[j] = source_x - int(source_x)
        for i in range(y.shape[1]):
            source_y = min(max((y[b, i] + 1) * height / 2 - 0.5, 0), height - 1)
            upper_row = images[b, int(source_y)].reshape(-1)
            lower_row = images[b, min(int(source_y) + 1, height - 1)].reshape(-1)
            lower_weight = np.float32(source_y - int(source_y))
            for k in range(3 * width):
                upper = np.float32(upper_row[k])
                blended_row[k] = upper + lower_weight * (np.float32(lower_row[k]) - upper)
            for j in range(x.shape[1]):
                for c in range(3):
                    left = blended_row[left_offsets[j] + c]
                    right = blended_row[left_offsets[j] + c + 3]
                    output[b, i, j, c] = left + right_weights[j] * (right - left)


@compile_kernel
def jitter_color(
    start: int, stop: int, images: Array, coefficients: Array, min_value: float, max_value: float
) -> None:
    """Replace each value with `gain * value + gray_gain * (red + green + blue) + offset`.

    Args:
        start: Index of the first image to process.
        stop: Index after the last image to process.
        images: (batch, height, width, 3) float32 pixels, which are modified in place.
        coefficients: (batch, 3) `gain`, `gray_gain` and `offset` of each image.
        min_value: Lower bound that the results are clamped to.
        max_value: Upper bound that the results are clamped to.
    """
    low = np.float32(min_value)
    high = np.float32(max_value)
    for b in range(start, stop):
        gain, gray_gain, offset = coefficients[b]
        values = images[b].reshape(-1)
        for pixel in range(len(values) // 3):
            red = values[3 * pixel]
            green = values[3 * pixel + 1]
            blue = values[3 * pixel + 2]
            shift = gray_gain * (red + green + blue) + offset
            values[3 * pixel] = min(max(gain * red + shift, low), high)
            values[3 * pixel + 1] = min(max(gain * green + shift, low), high)
            values[3 * pixel + 2] = min(max(gain * blue + shift, low), high)
