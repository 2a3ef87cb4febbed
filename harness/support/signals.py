"""The signals that ask a command to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Defers the stop signals until the block is over, so that files which belong together change together.

    It swaps the handlers, since a blocked signal goes to another thread, and still interrupts the main one.
    """
    received: list[int] = []
    # No other thread is ever interrupted, and a handler that Python did not set could not be put back.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) is not None]
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in received:
            signal.raise_signal(each)
