"""Look at this machine's cache, or clear it."""

from search.api.use_case import use_case
from search.records import CacheUsage
from search.requests.data import CacheRequest
from spaces.errors import InputError
from trainers.data.cache_folder import (
    ARCHIVES,
    DATASETS,
    SHARES,
    bytes_in,
    cache_folder,
    empty,
    size_limit,
    take_over,
)
from trainers.data.unpacked_folders import drop_unused


@use_case(CacheRequest)
def cache(request: CacheRequest) -> CacheUsage:
    """Return what the cache holds, after clearing it if the action is "clear".

    Example:
        print(search.cache().parts["pixels"])
    """
    folder, limit = cache_folder(), size_limit()
    try:
        take_over(folder)
        if request.action == "clear":
            for part in SHARES:
                empty(folder / part)
            drop_unused(keep_bytes=0)
        parts = {part: bytes_in(part) for part in SHARES}
    except OSError as error:
        raise InputError(f"Cannot {request.action} {error.filename}: {error.strerror}.") from None
    return CacheUsage(
        folder=folder,
        total_bytes=sum(parts.values()),
        limit_bytes=limit,
        parts=parts,
        dataset_bytes=bytes_in(DATASETS),
        archive_bytes=bytes_in(ARCHIVES),
    )
