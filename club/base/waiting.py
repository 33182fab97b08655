"""The one way club waits for something."""

from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_delay


def wait_until(ready: Callable[[], bool], limit_s: float, tick: Callable[[float], None] = lambda _: None) -> bool:
    """Polls until `ready()` or the limit. `tick` gets the seconds waited so far; exceptions pass through."""

    def pause(state: RetryCallState) -> float:
        # A hundredth of the time waited so far adds at most 1% to any wait, without spinning through a long one.
        return min(0.1, max(0.005, (state.seconds_since_start or 0) / 100))

    return Retrying(
        retry=retry_if_result(lambda done: not done),
        stop=stop_after_delay(limit_s),
        wait=pause,
        before_sleep=lambda state: tick(state.seconds_since_start or 0),
        retry_error_callback=lambda _: False,
    )(ready)
