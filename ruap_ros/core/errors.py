"""Errors that a user can act on. Each message is one line with the cause and the fix."""

import errno

from pydantic import ValidationError

_PERMANENT_ERRNOS = (errno.EINVAL, errno.EOVERFLOW, errno.ENOENT, errno.EISDIR)
_MAX_MESSAGE_LENGTH = 300


class RuapError(Exception):
    """The base of all errors that commands print without a traceback."""


class BundleError(RuapError):
    """A model bundle is missing or corrupt."""


class BackendError(RuapError):
    """A back end cannot run, or gives wrong results."""


class SourceError(RuapError):
    """A bag, video, image or dataset cannot be read."""


class FrameError(RuapError, ValueError):
    """One frame is malformed. Other frames of its source may be valid."""


def format_validation_error(error: ValidationError) -> str:
    """Return one line with each key of `error` that failed validation, and the reason."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        text = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)


def is_transient_error(error: BaseException | None) -> bool:
    """Return True if `error` or its cause is an I/O error, such as EIO, that a retry may clear."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno not in _PERMANENT_ERRNOS
    return "disk I/O error" in str(error) or is_transient_error(error.__cause__)


def to_single_line(error: BaseException | str) -> str:
    """Return the message of `error` as one line of limited length, or else its type's name."""
    return " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH] or type(error).__name__


def format_install_hint(extra: str | None) -> str:
    """Return the instruction that installs the package from its checkout, with `extra` if given."""
    target = f"'.[{extra}]'" if extra else "."
    return f"run `pip install {target}` in the ruap_ros checkout"
