"""Failures that one line explains."""

from tailwise.pipelines.errors import InputError


class JobError(Exception):
    """A job could not finish for a known cause other than its input. The command exits with 1."""


def first_line(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error  # Ray's own first line names only the task
    lines = str(cause).strip().split("\n")
    line = (f"{lines[0]} {lines[-1].strip()}" if lines[0].endswith(":") and lines[1:] else lines[0])[:300]
    return line if isinstance(cause, InputError | JobError) else f"{type(cause).__name__}: {line}"
