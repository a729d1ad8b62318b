"""The one error that is the user's to mend."""


class InputError(Exception):
    """Bad config or input. The message names the cause, and the command exits with 2."""


class EmptyLogError(InputError):
    """A log has no rows, as that of a quiet night may."""
