"""How one model is trained and scored. Internal."""

import os
from pathlib import Path

# Large tensors are mapped afresh in each step, which only huge pages make cheap. torch reads this
# once, at its first tensor.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
