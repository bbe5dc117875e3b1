"""Running out of memory, as a message that says what to lower. No torch here."""

from collections.abc import Iterator
from contextlib import contextmanager

from spaces.jobs import AnyJob, GeneratorJob
from trainers.runtime.results import JobFailed

GPU, MACHINE = "The GPU", "This machine"
# torch has a class for its CUDA allocator's error alone. The others are plain RuntimeErrors.
SIGNS = {
    "CUDA out of memory": GPU,
    "CUDA error: out of memory": GPU,
    "_STATUS_ALLOC_FAILED": GPU,  # cuBLAS and cuSOLVER
    "DEVICE_ALLOCATION_FAILED": GPU,  # cuDNN
    "HOST_ALLOCATION_FAILED": MACHINE,
    "DefaultCPUAllocator:": MACHINE,
    "std::bad_alloc": MACHINE,
}
# What sizes a batch where `batch_size` alone does not, by the kind of job and its method.
BATCH_SETTINGS = {
    ("joint", "cec"): ["cec.ways", "cec.queries"],
    ("stage", "yourself"): ["yourself.vit_batch", "batch_size"],
}


class OutOfMemory(JobFailed):
    def __init__(self, what: str, job: AnyJob | None = None) -> None:
        super().__init__(what, job)

    def __str__(self) -> str:
        what, job = self.args
        return f"{what} ran out of memory. {_remedy(job)}"


def exhausted(error: BaseException | None) -> str | None:
    """Return what ran out of memory, if that is this error or the one that led to it."""
    if error is None:
        return None
    if isinstance(error, MemoryError):
        return MACHINE
    text = str(error) if isinstance(error, RuntimeError) else ""
    return next((SIGNS[sign] for sign in SIGNS if sign in text), exhausted(error.__context__))


@contextmanager
def explaining_memory(job: AnyJob | None = None) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if what := exhausted(error):
            raise OutOfMemory(what, job) from None
        raise


def _remedy(job: AnyJob | None) -> str:
    if job is None:
        return "Free some, or use another --device. To train, lower batch_size or --image-size."
    sharing = "If several workers share it, lower --workers or --slots."
    experiment = job.experiment
    if isinstance(job, GeneratorJob):
        return f"Lower --image-size. {sharing}"
    if experiment.is_frozen or experiment.one_task:
        return f"Lower --image-size, or choose a smaller --backbone. {sharing}"
    keys = [
        key for name in job.method.split("+") for key in BATCH_SETTINGS.get((job.kind, name), ())
    ]
    named = " or ".join(
        f"{key} (now {job.params[key]})" if key in job.params else key
        for key in keys or ["batch_size"]
    )
    return f"Lower {named} with --set, or lower --image-size. {sharing}"
