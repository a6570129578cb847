"""The package's exceptions and its warning. Each message names the place, the cause and the remedy."""


class Error(Exception):
    """The base class of every exception that arrowwood raises."""

    column: str | None = None
    """The column that is absent, is of the wrong type, or has a value that cannot be used."""
    row: int | None = None
    """The index of the row to blame, counted from 0."""
    line: int | None = None
    """The line to blame in a file of text, counted from 1."""


class UsageError(Error, ValueError, TypeError):
    """A parameter or argument is unknown, out of range, or contradicts another."""


class DataError(Error, ValueError, TypeError):
    """The rows are unreadable, or unfit for the job."""


class ModelError(Error, ValueError):
    """A model is damaged, or of a kind that cannot be used."""


class CheckpointError(Error, ValueError):
    """A checkpoint belongs to another job, is in use, or is damaged."""


class FileError(Error, OSError):
    """Reading or writing a file failed."""


# With the bases in the other order, Dask could not send this exception from a worker.
class BudgetError(MemoryError, Error):
    """The memory budget is too small."""


class DeviceError(Error, RuntimeError):
    """The GPU or its driver is missing, or has failed."""


class CallbackError(Error, ValueError):
    """A custom objective or metric returned something that cannot be used."""


class WorkerError(Error, RuntimeError):
    """Another worker of a distributed job has failed or died."""


class InternalError(Error, RuntimeError):
    """A bug in arrowwood."""


class ArrowwoodWarning(UserWarning):
    """The job goes on, but something about it may be a mistake."""
