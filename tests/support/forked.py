"""Training processes that skip the imports, which take longer than most tests' training."""

import gc
import multiprocessing
import os
import signal
from pathlib import Path

_server = multiprocessing.get_context("forkserver")
_LIBRARIES = ["timm", "pytest"]  # each child imports pytest, with this module
_MODELS = [f"transformers.models.{name}.modeling_{name}" for name in ("dinov2", "resnet", "vit")]
_server.set_forkserver_preload(["search.execution.child", *_LIBRARIES, *_MODELS])


def _serve(device, pipe, environment, folder):
    from search.execution.child import serve

    gc.freeze()  # as child_main does
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    serve(device, pipe)


class ForkedChild:
    """What `TrainingProcess` uses of a Popen."""

    def __init__(self, device, pipe):
        arguments = (device, pipe, dict(os.environ), Path.cwd())
        self.child = _server.Process(target=_serve, args=arguments, daemon=True)
        self.child.start()
        self.pid = self.child.pid

    def poll(self):
        return self.child.exitcode

    def wait(self):
        self.child.join()
        return self.child.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
