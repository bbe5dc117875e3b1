"""Search for the best joint-training benchmark in few-shot class-incremental learning.

The names in `__all__`, here and in `search.plugins`, are the public API. Everything else is
internal, the packages `spaces`, `storage` and `trainers` included.
"""

import lazy_loader

# __init__.pyi lists the names. Each is imported when it is first used, so commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
