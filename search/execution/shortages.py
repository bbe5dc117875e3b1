"""What becomes of a job that runs out of memory. The same attempt again would end the same way."""

import re
import uuid
from collections import defaultdict
from pathlib import Path

from search.execution.health import MAX_CRASHED_JOBS
from search.execution.messages import Declined, Failed, Order

# By device and search, the settings that ran out since the last result. Slots share them.
_too_large: dict[tuple[str, uuid.UUID], set[str]] = defaultdict(set)


def judge(device: str, order: Order, reason: str) -> Failed | Declined:
    """Fail the job, unless so many ran out that the device is too small for their search."""
    settings = _too_large[device, order.search]
    settings.add(f"{order.spec['method']} {order.spec['params']}")  # seeds count as one
    return Failed(reason) if len(settings) < MAX_CRASHED_JOBS else Declined(reason)


def note_result(device: str, order: Order) -> None:
    _too_large.pop((device, order.search), None)


def count_kills() -> int:
    """Count the processes that Linux has killed for memory, in any container. Elsewhere it is 0."""
    try:
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
