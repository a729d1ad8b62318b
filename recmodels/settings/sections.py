"""What all settings share. They are plain dataclasses, so that they work without pydantic; ``jobs`` validates them."""

from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


def bounded(default: T, **bounds: float) -> T:
    """A field with the bounds ``ge``, ``gt``, ``le`` or ``lt``, or a tuple's ``min_length``."""
    return field(default=default, metadata=bounds)


class Section:
    """Tells pydantic, where it is used, to refuse unknown keys."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}
