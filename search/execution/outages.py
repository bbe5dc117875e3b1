"""How a worker gets through a database outage."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import tenacity

from search.execution.attempt import RENEWALS_PER_LEASE
from storage.errors import NoSpace, StorageError, Unreachable

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_DELIVERIES = 5


class Undeliverable(StorageError):
    """A write fails again and again, although the database answers."""


@dataclass
class Outages:
    stop: threading.Event
    lease_seconds: float
    take_over_at: float = 0.0

    @property
    def may_take_over(self) -> bool:
        return time.monotonic() > self.take_over_at

    def note(self) -> None:
        """Give the other workers, which were probably cut off too, a lease period to renew."""
        self.take_over_at = time.monotonic() + self.lease_seconds

    def retrying(self, call: Callable[[], T], grace: float = 0.0) -> T:
        """Call until the database answers. Once told to stop, go on for `grace` seconds only."""
        deadline: float | None = None

        def is_out_of_time(_: tenacity.RetryCallState) -> bool:
            nonlocal deadline
            if deadline is None and self.stop.is_set():
                deadline = time.monotonic() + grace
            return deadline is not None and time.monotonic() >= deadline

        # Within the period of grace that leases get after a restart of the database.
        longest = min(3.0, self.lease_seconds / RENEWALS_PER_LEASE)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_exponential(0.25, max=longest),
            stop=is_out_of_time,
            before_sleep=self._before_retry,
            reraise=True,
        )(call)

    def delivering(self, write: Callable[[], T], probe: Callable[[], object], grace: float) -> T:
        """Retry a large write, but not for ever if a small one, `probe`, gets through each time."""
        failures = 0

        def once() -> T:
            nonlocal failures
            try:
                return write()
            except NoSpace:
                raise
            except Unreachable as error:
                probe()  # in an outage this raises too
                failures += 1
                if failures == MAX_DELIVERIES:
                    raise Undeliverable(error) from None
                raise

        return self.retrying(once, grace)

    def _before_retry(self, state: tenacity.RetryCallState) -> None:
        self.note()
        if state.attempt_number % 20 == 1:
            log.warning("Waiting for the database. %s", state.outcome and state.outcome.exception())
