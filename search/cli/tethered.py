"""The `search` command, stopped as by SIGTERM when its standard input closes.

So a placed worker hands its trial back however the engine ends the process that started it.
"""

import os
import signal
import sys
import threading

from search.cli import main


def stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the engine may have passed on "ignore"
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # submitit's warning, meant for our parent
    threading.Thread(target=stop_with_parent, daemon=True).start()
    main()
