"""How many workers the free memory holds. Plans and workers count alike."""


def count_fitting(workers: int, bytes_each: int, free: int | None) -> int:
    """A `free` of None sets no limit. The count is 0 if not even one fits."""
    return workers if free is None else min(workers, free // max(1, bytes_each))
