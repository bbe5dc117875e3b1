"""Early trials of the extended study: changes to `joint-strong` that won on some data.

Each is a setting's best value on some data, and has gained two points there on validation in
`python -m benchmarks.portfolio`. The largest gain comes first. Changes that the study tries anyway,
such as no flips, are not listed.
"""

from dataclasses import dataclass

from spaces.settings import Params


@dataclass(frozen=True)
class Entry:
    won_on: tuple[str, ...]  # kinds of data, so that each can be scored without its own entries
    changes: Params
    batch_share: float = 1  # of `joint-strong`'s batch size


PORTFOLIO = (
    Entry(("clothes",), {"base_only": True}),
    Entry(("characters",), {}, batch_share=0.25),
    Entry(("clothes",), {"turns": 0.5}),
    Entry(("clothes",), {"pad_scale": 2.0}),
    Entry(("characters",), {"projector": 512}),
    Entry(("clothes",), {}, batch_share=2),
)
