"""The first trials of the extended study: changes to `joint-strong` that won on some data.

`python -m benchmarks.portfolio` finds them. The likeliest to win come first.
"""

from dataclasses import dataclass

from spaces.settings import Params


@dataclass(frozen=True)
class Entry:
    won_on: tuple[str, ...]  # kinds of data, so that each can be scored without its own entries
    changes: Params
    batch_share: float = 1  # of `joint-strong`'s batch size


PORTFOLIO = (
    Entry((), {"flip": False}),
    Entry((), {}, batch_share=0.25),
    Entry((), {"backbone": "resnet20"}),
)
