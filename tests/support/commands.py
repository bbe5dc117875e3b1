"""What a command printed, and where the real one is."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

SEARCH = Path(sys.executable).with_name("search")


@dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)
