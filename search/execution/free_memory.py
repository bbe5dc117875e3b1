"""How much memory this process and its children may still take, on Linux."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
# By cgroup version: its folder, its limit's file, and the name of what it cannot reclaim.
CGROUPS = {
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


def free_bytes() -> int | None:
    """Return the least that the machine, a container or a Slurm job leaves."""
    return min(_rooms(), default=None)


def _rooms() -> Iterator[int]:
    with suppress(OSError):
        yield 1024 * _figure(ROOT / "proc/meminfo", "MemAvailable:")
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in CGROUPS:
                top, limit, used = CGROUPS[controller]
                for group in (Path(path), *Path(path).parents):
                    folder = ROOT / "sys/fs/cgroup" / top / group.relative_to("/")
                    with suppress(OSError, ValueError):  # not visible here, or "max"
                        taken = _figure(folder / "memory.stat", used)
                        yield max(0, int((folder / limit).read_text()) - taken)


def _figure(file: Path, name: str) -> int:
    found = re.search(rf"^{name} +(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
