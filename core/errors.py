"""Failures that a user can act on. The command line prints them without a traceback."""

import errno

_LASTING = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENOTDIR, errno.EISDIR}


class ShardfmError(Exception):
    """A message that names the cause and, where there is one, the remedy."""


class OptionError(ShardfmError):
    """The command line or the options are wrong."""


class Lost(ShardfmError):
    """A process or a connection failed, so another attempt may well succeed."""


class RejectedModelError(ShardfmError):
    """Training would give, or gave, a model that is clearly worse than its starting point."""


class Diverged(ShardfmError):
    """Raised with the symptom; the advice is the same for all of them."""

    _START = "training diverged"

    @classmethod
    def caused(cls, error: BaseException) -> bool:
        """Only its text comes back from another process."""
        return f"{cls._START}: " in str(error)

    def __str__(self) -> str:
        return (
            f"{self._START}: {self.args[0]}. "
            "Lower ml.learn.rate (and ml.fclayer.learn.rate for dense layers), "
            "or look for extreme values, labels and weights."
        )


def may_pass(error: BaseException) -> bool:
    """Whether a failure is worth another attempt, as a hiccup of the storage is."""
    if isinstance(error, OSError):
        return not (
            isinstance(error, FileNotFoundError | PermissionError) or error.errno in _LASTING
        )
    return isinstance(error, Lost)


def failed_write(folder: object, error: OSError) -> ShardfmError:
    return (Lost if may_pass(error) else ShardfmError)(f"cannot write to {folder}: {error}")


def describe(error: BaseException) -> str:
    """One line for the user, or for another process of the job."""
    if isinstance(error, MemoryError):
        return "out of memory: lower ml.batch.size, or train on more servers"
    if isinstance(error, ShardfmError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"
