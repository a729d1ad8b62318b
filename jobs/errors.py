"""Failures that one line explains."""


class JobError(Exception):
    """A job could not finish for a known cause other than its input. The command exits with 1."""
