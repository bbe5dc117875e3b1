"""Start the real dashboard."""

import re

from tests.support import wait_until


def serve_dashboard(launch, *arguments, **options):
    """Return the address that it announces."""
    log = launch("dashboard", "--port", 0, *arguments, **options).log
    return wait_until(lambda: re.search(r"(http://\S+:\d+)/", log.read_text()))[1]
