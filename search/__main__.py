"""`python -m search` is the `search` command."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # The current folder may be a download, and libraries import optional modules by name.
        del sys.path[0]
        sys.path.append(str(Path(__file__).parents[1]))  # for a clone that is not installed
    from search.cli import main

    main()
