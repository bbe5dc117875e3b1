"""`search data check` and `search cache`."""

from typer import Exit

import search
from search.cli.flags import AsJson, takes
from search.cli.tables import show_blocks
from search.records import DataCheck
from search.render.formatting import as_size
from search.render.table import Number, Table
from search.render.terminal import show_json
from search.requests.data import CacheRequest, CheckDataRequest
from trainers.data.findings import summarised

NAMES_SHOWN = 12
SPLITS = {None: "", True: " The standard split.", False: " A non-standard split."}


@takes(CheckDataRequest)
def check(request: CheckDataRequest, as_json: AsJson = False) -> None:
    """Show a dataset's classes and sessions, and everything that is wrong with it."""
    found = search.check_data.execute(request)
    if as_json:
        show_json(found)
    else:
        show_blocks(*_contents(found), _findings(found))
    raise Exit(0 if found.ok else 2)


@takes(CacheRequest)
def cache(request: CacheRequest, as_json: AsJson = False) -> None:
    """Show the size of this machine's cache of pixels, features and weights, or clear it."""
    usage = search.cache.execute(request)
    if as_json:
        show_json(usage)
        return
    held, limit = as_size(usage.total_bytes), as_size(usage.limit_bytes)
    sizes = [(part, Number(as_size(size))) for part, size in usage.parts.items()]
    blocks: list[str | Table] = [
        f"{usage.folder} holds {held} of at most {limit}. SEARCH_CACHE_SIZE sets that limit.",
        Table(["part", "size"], sizes),
    ]
    if usage.archive_bytes:
        blocks.append(f"Unpacked archives take another {as_size(usage.archive_bytes)}.")
    if usage.dataset_bytes:
        size, place = as_size(usage.dataset_bytes), usage.folder / "datasets"
        blocks.append(
            f"Downloaded datasets take another {size}. They stay until you remove {place}."
        )
    show_blocks(*blocks)


def _contents(found: DataCheck) -> list[str | Table]:
    if not found.image_size:
        return []
    height, width = found.image_size
    sessions = []
    for session, names in enumerate(found.sessions):
        rows = [row for row in found.classes if row.session == session]
        train = [row.train for row in rows]
        each = _span(train), _span([row.groups for row in rows])
        shown = [*names[:NAMES_SHOWN], "…"] if len(names) > NAMES_SHOWN else names
        spare, test = sum(row.spare for row in rows), sum(row.test for row in rows)
        sessions.append((session, len(names), sum(train), *each, spare, test, ", ".join(shown)))
    return [
        f"{found.dataset}: {len(found.classes)} classes at {width}×{height} pixels, "
        f"fingerprint {found.fingerprint}.{SPLITS[found.standard_split]}",
        Table(
            ["session", "classes", "train", "a class", "groups", "spare", "test", "names"], sessions
        ),
    ]


def _span(counts: list[int]) -> Number:
    return Number(" to ".join(map(str, sorted({min(counts), max(counts)}))))


def _findings(found: DataCheck) -> list[str]:
    lines = [*found.notes, *(f"Skipped {kind}: {count}." for kind, count in found.skipped.items())]
    for severity in ("error", "warning"):
        problems = [problem for problem in found.problems if problem.severity == severity]
        lines += [f"{severity.capitalize()}: {line}" for line in summarised(problems)]
    if len(found.problems) > len({problem.kind for problem in found.problems}):
        lines.append("--json lists every problem.")
    return [*lines, "No errors."] if found.ok else lines
