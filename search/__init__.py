"""Search for the best joint-training benchmark in few-shot class-incremental learning.

The names in `__all__`, here and in `search.plugins`, are the public API. Everything else is
internal, the packages `spaces`, `storage` and `trainers` included.
"""

import os

# Or torch compiles some GPU kernels on first use, and crashes on a host without a C compiler.
# It reads this once, as it is imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def __getattr__(name):
    """Import each name in __init__.pyi when it is first used, so commands start quickly."""
    import lazy_loader  # not before the command has taken over Ctrl-C

    find, _, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=find, __all__=names)
    return names if name == "__all__" else find(name)


def __dir__():
    from search import __all__

    return list(__all__)
