"""Settings of the rules that every list obeys."""

from dataclasses import dataclass, field

from tailwise.recmodels.settings.sections import Section, bounded


@dataclass(frozen=True)
class RuleSettings(Section):
    """The business rules that every list obeys, in terms of the catalogue's columns."""

    available: str | None = None
    """A column in which a listed item must have a yes or a number above 0. ``status=live|ready`` names the values."""
    most_per: dict[str, int] = field(default_factory=dict, hash=False)
    """For a column, the most items of one list that may share a value of it."""
    visible: dict[str, str] = field(default_factory=dict, hash=False)
    """For a column, an attribute of users. An item with values in it is listed only for users who have one of them."""
    repeats: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """For a column, some of its values. Only such items are listed again to a user who has taken them."""
    diversity: float = bounded(0.0, ge=0)
    """What an item's score loses for being wholly like one above it in the list."""
    value: str | None = None
    """A column of the catalogue with what a hit is worth, such as a price or a margin. Results then give value too."""
    value_weight: float = bounded(0.0, ge=0, le=1)
    """Lists are picked by chance × value to this power: 0 goes for hits alone, and 1 for expected value."""

    def __post_init__(self) -> None:
        if min(self.most_per.values(), default=1) < 1:
            raise ValueError("most_per must be at least 1 for each column")
        if self.value_weight and self.value is None:
            raise ValueError("value_weight needs rules.value, the catalogue's column of prices or margins")

    @property
    def columns(self) -> dict[str, str]:
        """The catalogue's columns that are named, each with the key that names it."""
        named = {name: key for key in ("most_per", "visible", "repeats") for name in getattr(self, key)}
        single = {"available": (self.available or "").partition("=")[0].strip(), "value": self.value}
        return named | {name: key for key, name in single.items() if name}

    @property
    def by_list(self) -> bool:
        """Whether an item's place depends on its user or on the rest of its list."""
        return bool(self.most_per or self.visible or self.repeats or self.diversity)
