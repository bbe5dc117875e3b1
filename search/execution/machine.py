"""What Linux says about this machine's memory and processes. Elsewhere it is unknown."""

import os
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
    return min(_free_under_each_limit(), default=None)


def count_kills() -> int:
    """Count the processes that Linux has killed for memory, in any container."""
    with suppress(OSError):
        return _figure(ROOT / "proc/vmstat", "oom_kill")
    return 0


def cpu_seconds_if_runnable(pid: int) -> float | None:
    """Return the CPU time of a process's main thread, or None if it is asleep or stopped."""
    with suppress(OSError):
        # See proc_pid_stat(5). The fields follow the program's name, which is in parentheses.
        fields = (ROOT / f"proc/{pid}/task/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        state, user_ticks, system_ticks = fields[0], fields[11], fields[12]
        if state == b"R":
            return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
    return None


def _free_under_each_limit() -> Iterator[int]:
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
