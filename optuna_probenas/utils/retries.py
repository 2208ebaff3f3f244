"""Retries after transient errors."""

from collections.abc import Callable, Sequence

import tenacity


def create_retrier(
    is_transient: Callable[[BaseException], bool],
    *,
    delays: Sequence[float],
    on_retry: Callable[[int, BaseException], object] | None = None,
) -> tenacity.Retrying:
    """Create a callable that runs `retrier(function, *args)` until it succeeds.

    Args:
        is_transient: Returns whether an exception is worth a retry. Others propagate at once.
        delays: The mean delay before each retry, in seconds. Each gets ±50% of jitter, so that
            competing processes do not retry in lockstep. The last error propagates.
        on_retry: Called before each delay, with the number of failures and the last error.
    """

    def notify(state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        if on_retry is not None and error is not None:
            on_retry(state.attempt_number, error)

    waits = [tenacity.wait_random(min=0.5 * delay, max=1.5 * delay) for delay in delays]
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        wait=tenacity.wait_chain(*waits),
        stop=tenacity.stop_after_attempt(len(delays) + 1),
        before_sleep=notify,
        reraise=True,
    )
