"""Closing a handle's streams and subscriptions, which with a broker down would each wait out a timeout."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from threadlog.schemas.errors import LogUnavailable

LEAVE_SECONDS = 10.0


def leave_in_time(address: str, close: Callable[[], None]) -> None:
    """What has not closed by then goes on closing in the background."""
    closed: Future[None] = Future()

    def work() -> None:
        try:
            close()
            closed.set_result(None)
        except BaseException as error:
            closed.set_exception(error)

    try:
        threading.Thread(target=work, name="threadlog-leave", daemon=True).start()
    except RuntimeError:  # Some versions of Python start no thread at exit.
        work()
    try:
        closed.result(LEAVE_SECONDS)
    except TimeoutError:
        raise LogUnavailable(
            f"{address} has not answered for {LEAVE_SECONDS:g} s, so live frames may be missing "
            "and subscriptions may repeat their last events"
        ) from None
