class WorkerError(RuntimeError):
    """This machine cannot train. Its jobs are back in the queue for others."""
