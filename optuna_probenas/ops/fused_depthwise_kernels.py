"""The Numba kernels of `FusedDepthwiseConv`.

Feature maps are (batch, height, width, channels), and the weight is (size, size, channels). Each
call processes the images `range(start, stop)`. One vector of channels of one image at a time is
copied into a padded buffer, which stays in the cache.
"""

from numba import njit

from optuna_probenas.ops.activations import apply_activation, compute_derivative
from optuna_probenas.ops.jit import Array, Vector, compile_kernel
from optuna_probenas.ops.simd import (
    LANES,
    accumulate,
    allocate_vectors,
    load,
    prefetch,
    splat,
    store,
)

# Output columns per iteration. Their independent sums hide the latency of a multiply-add. The loop
# bodies below are unrolled by hand to match.
UNROLL_FACTOR = 4


@njit
def _allocate_padded_buffer(x: Array, kernel_size: int, stride: int) -> Array:
    """Allocate one image's vectors, with room for the padding and for the unrolled overrun."""
    rows = x.shape[1] + kernel_size - 1
    columns = x.shape[2] + kernel_size - 1 + UNROLL_FACTOR * stride
    return allocate_vectors(rows, columns)


@njit(inline="always")
def _get_valid_kernel_rows(top: int, kernel_size: int, height: int) -> range:
    """Return the kernel rows that are not on the padding. On small feature maps, many are."""
    padding = kernel_size // 2
    return range(max(0, padding - top), min(kernel_size, height + padding - top))


@njit(inline="always")
def _prefetch_next_image(maps: Array, b: int, vector_index: int, row: int, row_count: int) -> None:
    """Prefetch a slice of image `b + 1` in memory order. Hardware cannot predict the strides."""
    _, height, width, channels = maps.shape
    line_count = height * width * channels // LANES
    vector_count = -(-channels // LANES)
    lines_per_call = line_count // (row_count * vector_count) + 1
    first_line = (vector_index * row_count + row) * lines_per_call
    for line in range(first_line, min(line_count, first_line + lines_per_call)):
        prefetch(maps, (b + 1, 0, 0, line * LANES))


@njit
def _fill_buffer(
    buffer: Array, padding: int, image: Array, c: int, bias: Vector, activation: int
) -> None:
    """Write `activation(image + bias)`, for the vector at channel `c`, inside the padding."""
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            value = apply_activation(load(image, (i, j, c)) + bias, activation)
            store(buffer, (i + padding, j + padding, 0), value)


@compile_kernel
def compute_forward(
    start: int,
    stop: int,
    x: Array,
    input_bias: Array,
    weight: Array,
    bias: Array,
    stride: int,
    input_activation: int,
    activation: int,
    pre_activation: Array,
    y: Array,
) -> None:
    """Write `pre_activation` and then `y`, which may be the same array."""
    _, out_height, out_width, channels = y.shape
    kernel_size = len(weight)
    buffer = _allocate_padded_buffer(x, kernel_size, stride)
    row_buffer = allocate_vectors(1, out_width + UNROLL_FACTOR)
    for b in range(start, stop):
        for channel_start in range(0, channels, LANES):
            c = min(channel_start, channels - LANES)  # The last two vectors may overlap.
            _fill_buffer(
                buffer, kernel_size // 2, x[b], c, load(input_bias, (c,)), input_activation
            )
            for row in range(out_height):
                _prefetch_next_image(x, b, channel_start // LANES, row, out_height)
                _prefetch_next_image(y, b, channel_start // LANES, row, out_height)
                _prefetch_next_image(pre_activation, b, channel_start // LANES, row, out_height)
                for column in range(0, out_width, UNROLL_FACTOR):
                    sum0 = sum1 = sum2 = sum3 = load(bias, (c,))
                    for i in _get_valid_kernel_rows(row * stride, kernel_size, x.shape[1]):
                        for j in range(kernel_size):
                            tap = load(weight, (i, j, c))
                            top = row * stride + i
                            left = column * stride + j
                            sum0 = sum0 + tap * load(buffer, (top, left, 0))
                            sum1 = sum1 + tap * load(buffer, (top, left + stride, 0))
                            sum2 = sum2 + tap * load(buffer, (top, left + 2 * stride, 0))
                            sum3 = sum3 + tap * load(buffer, (top, left + 3 * stride, 0))
                    store(row_buffer, (0, column, 0), sum0)
                    store(row_buffer, (0, column + 1, 0), sum1)
                    store(row_buffer, (0, column + 2, 0), sum2)
                    store(row_buffer, (0, column + 3, 0), sum3)
                for column in range(out_width):
                    value = load(row_buffer, (0, column, 0))
                    store(pre_activation, (b, row, column, c), value)
                    store(y, (b, row, column, c), apply_activation(value, activation))


@compile_kernel
def compute_backward(
    start: int,
    stop: int,
    x: Array,
    input_bias: Array,
    weight: Array,
    stride: int,
    input_activation: int,
    activation: int,
    pre_activation: Array,
    grad_y: Array,
    grad_x: Array,
    per_image_grads: Array,
) -> None:
    """Write `grad_x` and `per_image_grads`.

    `per_image_grads` is (batch, kernel_size ** 2 + 2, channels). For each image it receives the
    gradients of the weight, of `input_bias` and of the bias, in that order.
    """
    _, height, width, channels = x.shape
    _, out_height, out_width, _ = grad_y.shape
    kernel_size = len(weight)
    padding = kernel_size // 2
    buffer = _allocate_padded_buffer(x, kernel_size, stride)
    grad_buffer = _allocate_padded_buffer(x, kernel_size, stride)
    grad_row = allocate_vectors(1, out_width + UNROLL_FACTOR)
    grad_weight = allocate_vectors(kernel_size, kernel_size)
    for b in range(start, stop):
        for channel_start in range(0, channels, LANES):
            c = min(channel_start, channels - LANES)
            offset = load(input_bias, (c,))
            grad_input_bias = splat(0)
            grad_bias = splat(0)
            _fill_buffer(buffer, padding, x[b], c, offset, input_activation)
            for row in range(out_height):
                _prefetch_next_image(x, b, channel_start // LANES, row, out_height)
                _prefetch_next_image(grad_x, b, channel_start // LANES, row, out_height)
                _prefetch_next_image(pre_activation, b, channel_start // LANES, row, out_height)
                _prefetch_next_image(grad_y, b, channel_start // LANES, row, out_height)
                # Backpropagate through the output activation.
                for column in range(out_width):
                    index = (b, row, column, c)
                    grad = load(grad_y, index)
                    grad = grad * compute_derivative(load(pre_activation, index), activation)
                    store(grad_row, (0, column, 0), grad)
                    grad_bias = grad_bias + grad
                # Backpropagate through the convolution.
                for column in range(0, out_width, UNROLL_FACTOR):
                    grad0 = load(grad_row, (0, column, 0))
                    grad1 = load(grad_row, (0, column + 1, 0))
                    grad2 = load(grad_row, (0, column + 2, 0))
                    grad3 = load(grad_row, (0, column + 3, 0))
                    for j in range(kernel_size):
                        for i in _get_valid_kernel_rows(row * stride, kernel_size, height):
                            tap = load(weight, (i, j, c))
                            top = row * stride + i
                            left = column * stride + j
                            index0 = (top, left, 0)
                            index1 = (top, left + stride, 0)
                            index2 = (top, left + 2 * stride, 0)
                            index3 = (top, left + 3 * stride, 0)
                            sum01 = grad0 * load(buffer, index0) + grad1 * load(buffer, index1)
                            sum23 = grad2 * load(buffer, index2) + grad3 * load(buffer, index3)
                            accumulate(grad_weight, (i, j, 0), sum01 + sum23)
                            accumulate(grad_buffer, index0, tap * grad0)
                            accumulate(grad_buffer, index1, tap * grad1)
                            accumulate(grad_buffer, index2, tap * grad2)
                            accumulate(grad_buffer, index3, tap * grad3)
            # Backpropagate through the input activation.
            for i in range(height):
                for j in range(width):
                    padded_index = (i + padding, j + padding, 0)
                    grad = load(grad_buffer, padded_index)
                    biased_input = load(x, (b, i, j, c)) + offset
                    grad = grad * compute_derivative(biased_input, input_activation)
                    # The padding of `grad_buffer` is never read, so it need not be reset.
                    store(grad_buffer, padded_index, splat(0))
                    store(grad_x, (b, i, j, c), grad)
                    grad_input_bias = grad_input_bias + grad
            for i in range(kernel_size):
                for j in range(kernel_size):
                    tap_index = i * kernel_size + j
                    store(per_image_grads, (b, tap_index, c), load(grad_weight, (i, j, 0)))
                    store(grad_weight, (i, j, 0), splat(0))
            store(per_image_grads, (b, kernel_size * kernel_size, c), grad_input_bias)
            store(per_image_grads, (b, kernel_size * kernel_size + 1, c), grad_bias)
