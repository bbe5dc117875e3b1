"""A line now and then while something other than training takes long."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from trainers.runtime.heartbeat import heartbeat

T = TypeVar("T")
log = logging.getLogger("search.data")
LINE_SECONDS = 5


def announced(items: Iterable[T], total: int, message: str) -> Iterator[T]:
    """Yield the items, and log how many are done. A log record's `share` can be drawn as a bar."""
    started = last_line_at = time.monotonic()
    for done, item in enumerate(heartbeat.over(items)):
        if time.monotonic() - last_line_at > LINE_SECONDS:
            last_line_at = time.monotonic()
            log.info(message.format(done, total), extra={"share": done / total})
        yield item
    if last_line_at != started:
        log.info(message.format(total, total), extra={"share": 1})
