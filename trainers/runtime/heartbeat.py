"""A sign of life for whoever watches this process. Every long loop gives one: silence is a hang."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from threading import current_thread, main_thread
from typing import TypeVar

T = TypeVar("T")
BEAT_SECONDS = 1.0


@dataclass
class _Heartbeat:
    listener: Callable[[], None] = lambda: None
    last_at: float = 0.0

    def beat(self) -> None:
        now = time.monotonic()
        # Two threads must not write to the worker's pipe at once.
        if now - self.last_at > BEAT_SECONDS and current_thread() is main_thread():
            self.last_at = now
            self.listener()

    def over(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, with a beat for each."""
        for item in items:
            self.beat()
            yield item


heartbeat = _Heartbeat()
