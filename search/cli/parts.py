"""`search list` and `check`."""

from typer import Exit

import search
from search.cli.flags import AsJson, takes
from search.cli.tables import show_blocks
from search.render.parts import part_blocks
from search.render.terminal import show, show_json
from search.requests.models import CheckMethodRequest, ListRequest


@takes(ListRequest)
def list_parts(request: ListRequest, as_json: AsJson = False) -> None:
    """List the recipes, techniques, FSCIL methods and backbones, with their settings."""
    parts = search.list_parts.execute(request)
    if as_json:
        show_json(parts)
    else:
        show_blocks(*(block for part in parts for block in part_blocks(part)))


@takes(CheckMethodRequest)
def check(request: CheckMethodRequest) -> None:
    """Check in seconds that a method repeats, resumes, saves and ignores test labels."""
    claims = search.check_method.execute(request)
    show(*(f"{'ok    ' if holds else 'FAILED'} {claim}" for claim, holds in claims.items()))
    raise Exit(0 if all(claims.values()) else 1)
