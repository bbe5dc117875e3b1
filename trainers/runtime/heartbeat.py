"""A sign of life for whoever watches this process. Every long loop gives one: silence is a hang."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
BEAT_SECONDS = 1.0


@dataclass
class _Heartbeat:
    listener: Callable[[], None] = lambda: None
    last_at: float = 0.0

    def beat(self) -> None:
        now = time.monotonic()
        if now - self.last_at > BEAT_SECONDS:
            self.last_at = now
            self.listener()

    def over(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, with a beat for each."""
        for item in items:
            self.beat()
            yield item


heartbeat = _Heartbeat()
