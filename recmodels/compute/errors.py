"""Failures of arithmetic."""


class NotFiniteError(ArithmeticError):
    """A loss or a score is NaN or infinite."""
