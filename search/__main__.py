"""`python -m search` is the `search` command."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:  # the current folder may hold a `trainers` or `spaces` of its own
        sys.path.append(sys.path.pop(0))
    from search.cli import main

    main()
