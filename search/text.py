"""Text that users chose, in a form that no terminal or script obeys."""

import re

# Control codes, line separators, overrides of the direction of writing, and undecodable bytes.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Spell control characters as Python does, except those in `keep`."""
    return CONTROLS.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)
