class WorkerError(RuntimeError):
    """This machine cannot train. The unfinished jobs stay queued for others."""
