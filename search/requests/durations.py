"""Read and write the value of --time."""

import re

from spaces.errors import InputError

UNITS = {"h": 3600, "m": 60, "s": 1}
PART = r"(\d+(?:\.\d+)?) *(h|hours?|m|mins?|minutes?|s|secs?|seconds?) *"


def seconds_in(given: object) -> float:
    """Read a time such as 90s, 10m or 1h30m. A bare number could be any of these."""
    text = str(given).strip().lower()
    parts = re.findall(PART, text) if re.fullmatch(f"(?:{PART})+", text) else []
    seconds = sum(float(number) * UNITS[unit[0]] for number, unit in parts)
    if not seconds:
        raise InputError(
            f"--time takes a time with its unit, such as 90s, 10m or 2h, not {given!r}."
        )
    return seconds


def spelled_time(seconds: float) -> str:
    unit = next((unit for unit, size in UNITS.items() if seconds % size == 0), "s")
    return f"{seconds / UNITS[unit]:.12g}{unit}"
