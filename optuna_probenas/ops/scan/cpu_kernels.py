"""The Numba kernels of the selective scan.

For a batch of b sequences of l tokens, with g groups of d channels and state size n:

- `u` and `y` are (b, l, g, d), or (b, l, 1, d) if the groups share an input and sum their outputs.
- `delta` is (b, l, g, d), `A` is (g, n, d), and `B` and `C` are (b, l, g, n).
- `orders` is (g, l): the token indices in the order in which each group scans them.

d is a multiple of `LANES`. Each call processes the sequences `range(start, stop)`.
"""

import math

from numba import njit

from optuna_probenas.ops.jit import Array, Vector, compile_kernel
from optuna_probenas.ops.simd import (
    LANES,
    accumulate,
    allocate_vectors,
    exp2,
    load,
    prefetch,
    splat,
    store,
    sum_lanes,
)

_LOG2_E = 1 / math.log(2)


@njit(inline="always")
def _add_term(array: Array, index: tuple[int, ...], term: Vector, is_first: bool) -> None:
    """Add a term to a sum. Storing the first one saves a pass over memory to zero the array."""
    if is_first:
        store(array, index, term)
    else:
        accumulate(array, index, term)


@compile_kernel
def compute_forward(
    start: int,
    stop: int,
    u: Array,
    delta: Array,
    A: Array,
    B: Array,
    C: Array,
    orders: Array,
    y: Array,
) -> None:
    """Write the output of the scan to `y`."""
    groups, state_dim, channels = A.shape
    states = allocate_vectors(1, state_dim)
    log2_rates = allocate_vectors(1, state_dim)
    for b in range(start, stop):
        for g in range(groups):
            u_group = g % u.shape[2]
            for c in range(0, channels, LANES):
                for n in range(state_dim):
                    store(states, (0, n, 0), splat(0))
                    store(log2_rates, (0, n, 0), load(A, (g, n, c)) * splat(_LOG2_E))
                for t in orders[g]:
                    # Hardware cannot predict the strided accesses of the next vector's pass.
                    prefetch(delta, (b, t, g, c + LANES))
                    prefetch(u, (b, t, u_group, c + LANES))
                    prefetch(y, (b, t, u_group, c + LANES))
                    step = load(delta, (b, t, g, c))
                    delta_u = step * load(u, (b, t, u_group, c))
                    output = splat(0)
                    for n in range(state_dim):
                        decay = exp2(step * load(log2_rates, (0, n, 0)))
                        state = decay * load(states, (0, n, 0)) + delta_u * splat(B[b, t, g, n])
                        store(states, (0, n, 0), state)
                        output = output + state * splat(C[b, t, g, n])
                    _add_term(y, (b, t, u_group, c), output, g == u_group)


@compile_kernel
def compute_backward(
    start: int,
    stop: int,
    u: Array,
    delta: Array,
    A: Array,
    B: Array,
    C: Array,
    orders: Array,
    grad_y: Array,
    grad_u: Array,
    grad_delta: Array,
    grad_A: Array,
    grad_B: Array,
    grad_C: Array,
) -> None:
    """Write the gradients of the inputs, recomputing the states for one vector at a time.

    `grad_A` is (b, g, n, d), with one term per sequence, so that threads share no memory.
    """
    groups, state_dim, channels = A.shape
    length = orders.shape[1]
    states = allocate_vectors(length + 1, state_dim)
    decays = allocate_vectors(length, state_dim)
    # Sums over channels are kept per lane, and reduced once per group.
    grad_b_lanes = allocate_vectors(length, state_dim)
    grad_c_lanes = allocate_vectors(length, state_dim)
    grad_states = allocate_vectors(1, state_dim)
    rates = allocate_vectors(1, state_dim)
    grad_rates = allocate_vectors(1, state_dim)
    for b in range(start, stop):
        for g in range(groups):
            u_group = g % u.shape[2]
            for c in range(0, channels, LANES):
                for n in range(state_dim):
                    store(grad_states, (0, n, 0), splat(0))
                    store(grad_rates, (0, n, 0), splat(0))
                    store(rates, (0, n, 0), load(A, (g, n, c)))
                # Repeat the forward pass, and keep every state and decay.
                for i in range(length):
                    t = orders[g, i]
                    prefetch(grad_delta, (b, t, g, c))
                    prefetch(grad_u, (b, t, u_group, c))
                    step = load(delta, (b, t, g, c))
                    delta_u = step * load(u, (b, t, u_group, c))
                    log2_step = step * splat(_LOG2_E)
                    grad_output = load(grad_y, (b, t, u_group, c))
                    for n in range(state_dim):
                        decay = exp2(log2_step * load(rates, (0, n, 0)))
                        state = decay * load(states, (i, n, 0)) + delta_u * splat(B[b, t, g, n])
                        store(decays, (i, n, 0), decay)
                        store(states, (i + 1, n, 0), state)
                        _add_term(grad_c_lanes, (i, n, 0), grad_output * state, c == 0)
                # Backpropagate through time.
                for i in range(length - 1, -1, -1):
                    t = orders[g, i]
                    prefetch(delta, (b, t, g, c + LANES))
                    prefetch(u, (b, t, u_group, c + LANES))
                    prefetch(grad_y, (b, t, u_group, c + LANES))
                    step = load(delta, (b, t, g, c))
                    token = load(u, (b, t, u_group, c))
                    delta_u = step * token
                    grad_output = load(grad_y, (b, t, u_group, c))
                    grad_delta_u = splat(0)
                    grad_step = splat(0)
                    for n in range(state_dim):
                        grad_state = load(grad_states, (0, n, 0))
                        grad_state = grad_state + grad_output * splat(C[b, t, g, n])
                        _add_term(grad_b_lanes, (i, n, 0), grad_state * delta_u, c == 0)
                        grad_delta_u = grad_delta_u + grad_state * splat(B[b, t, g, n])
                        grad_previous_state = grad_state * load(decays, (i, n, 0))
                        store(grad_states, (0, n, 0), grad_previous_state)
                        grad_exponent = grad_previous_state * load(states, (i, n, 0))
                        grad_step = grad_step + grad_exponent * load(rates, (0, n, 0))
                        accumulate(grad_rates, (0, n, 0), grad_exponent * step)
                    store(grad_delta, (b, t, g, c), grad_step + grad_delta_u * token)
                    _add_term(grad_u, (b, t, u_group, c), grad_delta_u * step, g == u_group)
                for n in range(state_dim):
                    store(grad_A, (b, g, n, c), load(grad_rates, (0, n, 0)))
            for i in range(length):
                for n in range(state_dim):
                    grad_B[b, orders[g, i], g, n] = sum_lanes(load(grad_b_lanes, (i, n, 0)))
                    grad_C[b, orders[g, i], g, n] = sum_lanes(load(grad_c_lanes, (i, n, 0)))
