"""Settings of a placement: one kind of list, for one place in a shop."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from tailwise.recmodels.settings.sections import Section, bounded

Kind = Literal["for_you", "discover", "buy_again", "trending", "new", "similar", "bought_together"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""Each is also the name of a built-in placement."""
BY_THE_MODEL = ("for_you", "discover")
"""The kinds that the model ranks, and for which floors, caps and exploring hold."""
OF_AN_ITEM = ("similar", "bought_together")
_OF_OWN_ITEMS = ("buy_again", *OF_AN_ITEM)
"""These are about certain items, so a home page's rules of variety would only cut them short."""


@dataclass(frozen=True)
class PlacementSettings(Section):
    """A kind of list with its own length, items and policy. What it leaves open is as in the run's lists."""

    kind: Kind | None = None
    """By default the placement's name if that is a kind, and otherwise ``for_you``."""
    k: int | None = bounded(None, ge=1)
    filter: dict[str, Any] = field(default_factory=dict, hash=False)
    boost: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    exclude_seen: bool | Literal["mostly"] | None = None
    most_per: dict[str, int] | None = field(default=None, hash=False)
    diversity: float | None = bounded(None, ge=0)
    """These two stand in for the rules of their names."""
    knob: float | None = bounded(None, ge=0)
    """How much of popularity to take off."""
    table: bool | None = None
    """Whether a run writes its lists to the table ``placements``. By default it does, unless they cost too much."""

    def __post_init__(self) -> None:
        if min((self.most_per or {}).values(), default=1) < 1:
            raise ValueError("most_per must be at least 1 for each column")

    def named(self, name: str) -> "PlacementSettings":
        """Fill in the kind, and that kind's own defaults."""
        kind = self.kind or next((each for each in KINDS if each == name), "for_you")
        found = replace(self, kind=kind)
        if kind not in BY_THE_MODEL and self.exclude_seen is None:
            found = replace(found, exclude_seen=kind == "new")
        if kind in _OF_OWN_ITEMS:
            found = replace(found, most_per=self.most_per or {}, diversity=self.diversity or 0.0)
        return found
