"""Settings of the Spark steps. This module imports no Spark, so a config is checked before a JVM starts."""

import codecs
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, field_validator, model_validator

from tailwise.pipelines.errors import InputError

ColumnName = str | int
OptionalColumn = ColumnName | Literal[False] | None
"""None guesses the column, and False reads none."""
ROLES = ("user", "item", "time", "rating", "label", "sequence", "event_type", "weight", "basket", "list_id")
IMPRESSION_ROLES = ("rank", "propensity")

LOOSE_NUMBER = r"^0*(\d+?)(\.0+)?$"
"""An id that is a whole number, whatever zeros a spreadsheet or a float has taken off it or added."""
WHOLE_AS_FLOAT = r"^(-?\d+)\.0+$"
"""A whole number that was saved as a float. Its group is the number as an integer."""
SHARED_INPUT = ("missing_ids", "max_rejected", "damage", "max_line_length", "max_id_length", "whole_ids")
"""The input settings that also hold for tables other than the log."""


class ConfigSection(BaseModel):
    """A section of the config. It cannot be changed, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class InputSettings(ConfigSection):
    """How a log is read: its format, its columns, and which rows are rejected."""

    finds_nested_item: ClassVar[bool] = False
    """A log with nested items, such as GA4's, has several ids of the user too, so its columns are asked for."""

    format: Literal["auto", "text", "json", "parquet", "orc", "arrow", "delta"] = "auto"
    """``auto`` goes by the file name's ending."""
    encoding: str = "utf-8"
    """Of text and JSON, by any name that Python knows."""
    multiline: bool = False
    """Quoted cells hold line breaks. This is seen by itself where a file's first rows have one."""
    separator: str | None = Field(default=None, min_length=1)
    """Of delimited text."""
    header: bool | None = None
    """Whether the first line of delimited text names the columns."""
    user: ColumnName | None = None
    """A column's name, or its number from 1. Likewise those below."""
    item: ColumnName | None = None
    time: OptionalColumn = None
    rating: OptionalColumn = None
    label: OptionalColumn = None
    """A truth value or a count: 0 means shown but not taken."""
    sequence: OptionalColumn = None
    """A number that orders a user's events of equal time, or of no time."""
    event_type: OptionalColumn = None
    """Such as view, cart or buy, for ``filter.event_types``."""
    weight: OptionalColumn = None
    """A number that says how much an event is worth, such as a quantity or the seconds watched. Never guessed."""
    basket: OptionalColumn = None
    """The id of an order. Never guessed."""
    list_id: OptionalColumn = None
    """That of the service's answer in which the item stood."""
    rank: OptionalColumn = None
    """Of impressions: the slot in which the item was shown."""
    propensity: OptionalColumn = None
    """Of impressions: the probability that the slot showed the item."""
    time_unit: Literal["auto", "s", "ms", "us", "ns", "spreadsheet"] = "auto"
    """Of times given as numbers. ``auto`` goes by their size; ``spreadsheet`` is days since 30 December 1899."""
    time_format: str | None = None
    """A Spark datetime pattern, for times that are neither numbers nor ISO text."""
    missing_ids: tuple[str, ...] = (
        *("NA", "N/A", "n/a", "#N/A", "<NA>", "null", "Null", "NULL"),
        *("None", "NaN", "nan", "\\N", "undefined"),
    )
    """Texts that stand for no value. As an id, they reject their row."""
    max_rejected: float = Field(default=0.5, ge=0, le=1)
    """Refuse a log when more than this share of its rows is rejected."""
    damage: Literal["refuse", "reject"] = "refuse"
    """Whether wrong bytes, a cut last row, a rounded id or one past its limit stop the log or only their rows."""
    max_line_length: int = Field(default=1_000_000, ge=1)
    max_id_length: int = Field(default=2048, ge=1)
    removed: Literal["auto", "follow", "keep"] = "auto"
    """Whether rows that a source Delta table loses leave the lake. ``auto``: unless all of it was overwritten."""
    clock: OptionalColumn = None
    """The time of day, where ``time`` holds only the date. Never guessed."""
    earliest: date | None = None
    """An earlier time rejects its row. Default: 1980-01-01, or none with ``time_unit=s``."""
    latest: date | None = None
    """Likewise a later one. Default: a year from today."""
    whole_ids: bool = False
    """Read ids in text that are written as floats, such as 17.0 or 1e+05, as whole numbers."""
    list_separator: str | None = Field(default=None, min_length=1)
    """Cuts a cell of text into a list, with an event for each element."""
    list_columns: tuple[Literal["user", "item", "time", "rating", "label", "sequence", "event_type", "weight"], ...] = (
        "item",
    )
    """The columns whose text is cut."""

    @field_validator("encoding")
    @classmethod
    def known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is no text encoding; try cp1252, utf-16 or shift_jis") from None
        return codecs.lookup(name).name.removesuffix("-sig")

    @property
    def columns(self) -> dict[str, ColumnName | None]:
        """For each role that a column can have, the one that is given."""
        return self._given(*ROLES, "clock")

    def _given(self, *roles: str) -> dict[str, ColumnName | None]:
        """Leave out the roles that are switched off, and those that are not given and never guessed."""
        given = {role: getattr(self, role) for role in roles}
        return {
            role: name
            for role, name in given.items()
            if name is not False and (name is not None or role not in ("weight", "basket", "clock"))
        }

    def key(self, role: str) -> str:
        """The config key that gives a role's column."""
        return f"input.{role}"


POSTED_INPUT = InputSettings(
    user="user_id", item="item_id", label=False, sequence=False, missing_ids=(), damage="reject", max_rejected=1
)
"""How the events that were posted to a service are read. It has checked them already."""


class ImpressionInput(InputSettings):
    """How a log of what was shown is read."""

    @classmethod
    def of(cls, settings: InputSettings) -> Self:
        return cls(**settings.model_dump())

    @property
    def columns(self) -> dict[str, ColumnName | None]:
        return self._given(*(role for role in ROLES if role not in ("weight", "basket")), "clock", *IMPRESSION_ROLES)


class AuditSettings(ConfigSection):
    """How `audit` reads another system's lists, and groups their users and items."""

    user: ColumnName | None = None
    """A column of the audited tables, where its name is not a usual one. Likewise the three below."""
    item: ColumnName | None = None
    rank: ColumnName | None = None
    arm: ColumnName | None = None
    """Splits one table into the arms of an A/B test."""
    control: str | int | None = None
    """The arm that the others are measured against. Default: the first by name, or the first table."""
    shares: dict[Annotated[str, BeforeValidator(str)], PositiveFloat] = Field(default_factory=dict)
    """For each arm, its planned share of the users, in any unit. Default: equal shares."""
    outcomes: tuple[str, ...] = ()
    """Columns of numbers, such as views or watch time, to add up per user."""
    k: int | None = Field(default=None, ge=1)
    """Count only each user's first k ranks."""
    tail_below: int | None = Field(default=None, ge=1)
    """With ``head_above``, groups items by their events in the log, in place of the evaluate section's shares."""
    head_above: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tail_below is None) != (self.head_above is None) or (self.tail_below or 0) > (
            self.head_above or 0
        ) + 1:
            raise ValueError("give tail_below and head_above together, so that no item is in both groups")
        return self


class ShownInput(InputSettings):
    """How an audited table is read: by its header, with the columns that the audit section names."""

    header: bool | None = True
    audit: AuditSettings
    arms: bool
    """Whether an arm column splits the table."""

    @property
    def columns(self) -> dict[str, ColumnName | None]:
        roles = ("user", "item", "rank", *(["arm"] if self.arms else []))
        outcomes = {f"outcome{place}": name for place, name in enumerate(self.audit.outcomes)}
        return {role: getattr(self.audit, role) for role in roles} | outcomes

    def key(self, role: str) -> str:
        return "audit.outcomes" if role.startswith("outcome") else f"audit.{role}"


DISLIKES = ("dislike", "disliked", "thumbs_down", "downvote", "not_interested", "hide", "return", "returned", "refund")
"""The event types that speak against their item, in any letter case."""
STAR_SCALES = (5, 10)
"""Where the highest rating is one of these, a single star or less is a dislike."""


class FilterSettings(ConfigSection):
    """Which of a log's events enter a dataset."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # event types can be codes

    min_rating: float | None = None
    """Keep only events rated at least this."""
    min_weight: float | None = None
    """Keep only events with at least this in ``input.weight``. One with 0 or less, such as a return, never counts."""
    event_types: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Keep only events of these types, in any letter case."""
    max_user_events: int = Field(default=1_000_000, ge=1)
    """A user with more is taken for a bot, and left out."""
    repeats: Literal["keep", "first", "last"] = "keep"
    """Which of a user's events with one item stay."""
    min_user_events: int = Field(default=1, ge=1)
    min_item_events: int = Field(default=1, ge=1)
    iterate: bool = True
    """Repeat the two minimums until both hold (a k-core), rather than apply them once."""


class WorthSettings(ConfigSection):
    """How much each event weighs, by its type and its ``input.weight``."""

    by_type: dict[Annotated[str, BeforeValidator(str)], PositiveFloat] = Field(default_factory=dict)
    """What an event of each type is worth, in any letter case. Other types are worth 1."""
    scale: Literal["log", "linear"] = "log"
    """An event with w in ``input.weight`` is worth log₂(1 + w) times as much, or w times."""


class SplitSettings(ConfigSection):
    """How a dataset's events are divided into training, validation and test."""

    kind: Literal["auto", "leave_one_out", "time", "per_item", "intervened", "files", "later"] = "auto"
    """``auto`` is ``time`` for a log with times and ``leave_one_out`` for one without."""
    validation_share: float | None = Field(default=None, ge=0, lt=1)
    """Default 0.1 of all events; for ``per_item``, 0.3 of those not in test."""
    test_share: float | None = Field(default=None, ge=0, lt=1)
    """Default 0.1 for ``time`` and 0.2 for ``intervened``."""
    validation_from: datetime | None = None
    """For ``time``: where validation starts, in place of a share."""
    test_from: datetime | None = None
    """For ``time``: where test starts, in place of a share."""
    per_item: int | None = Field(default=None, ge=1)
    """For ``per_item``: test events per item. Default: the smallest item count."""
    validation_files: str = "valid*"
    """For ``files``: a pattern of file names below the log's folder."""
    test_files: str = "test*"
    later: tuple[str, ...] = ()
    """For ``later``, which `tailwise rerank` sets: the id of the scores, and those of the deliveries to hold out."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Of the random splits. It is apart from the model's seed, so that seeds share a dataset."""
    hold_out: bool = True
    """False puts every event into training, as a refit does."""

    @field_validator("validation_from", "test_from")
    @classmethod
    def _in_utc(cls, moment: datetime | None) -> datetime | None:
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind != "per_item" and sum(self.shares) >= 1:
            raise ValueError("validation_share + test_share must be below 1, or nothing is left to train on")
        if self.validation_from and self.test_from and self.validation_from > self.test_from:
            raise ValueError("validation_from is after test_from")
        return self

    def kind_for(self, timed: bool, one_instant: bool = False) -> str:
        """Give the kind of split for a log with or without times, which may all be one."""
        if self.kind == "later" and not self.later:
            raise InputError("split.kind=later is for `tailwise rerank --later`; for files of your own, use files")
        if self.kind == "time" and not timed:
            raise InputError("split.kind=time needs a log with times; use leave_one_out, or name input.time")
        return self.kind.replace("auto", "time" if timed and not one_instant else "leave_one_out")

    @property
    def starts(self) -> list[int | None]:
        """``validation_from`` and ``test_from``, in microseconds since 1970."""
        epoch, unit = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
        return [None if start is None else (start - epoch) // unit for start in (self.validation_from, self.test_from)]

    @property
    def shares(self) -> tuple[float, float]:
        """The shares of validation and test, with the defaults filled in."""
        validation, test = {"per_item": (0.3, 0.0), "intervened": (0.1, 0.2)}.get(self.kind, (0.1, 0.1))
        return (
            validation if self.validation_share is None else self.validation_share,
            test if self.test_share is None else self.test_share,
        )


class TrafficSettings(ConfigSection):
    """How reactions to items that were shown at random are held out."""

    test_share: float = Field(default=0.2, ge=0, lt=1)
    """Of the reactions to random traffic. The rest is for validation."""
    split_by: Literal["user", "row"] = "user"
    """``row`` puts a user's reactions into both parts."""
    window_hours: float = Field(default=24, gt=0, le=1e6)
    """An impression with no label counts as liked if its user takes the item within this time."""
    max_rows: int = Field(default=500_000, ge=1)
    """More reactions than this are sampled down to about so many."""
    max_held_out: float = Field(default=0.2, gt=0, le=1)
    """Likewise if their events, from which no evaluated model learns, are more than this share of all."""
    negatives: bool = False
    """Keep what each user was shown and did not take, for the methods that learn from it."""


class ShardSettings(ConfigSection):
    """How many shards a dataset's users are dealt to."""

    events: int = Field(default=1_000_000, ge=1)
    """About the most events in a shard."""
    at_least: int = Field(default=4, ge=1)
    """The fewest shards. Evaluation runs one task per shard."""

    def events_each(self, events: int) -> int:
        """Give the events per shard of a dataset with so many."""
        return -(-events // max(self.at_least, -(-events // self.events)))


class PopularitySettings(ConfigSection):
    """Which days count towards an item's popularity."""

    as_of: date | None = None
    """Count all events up to the end of this UTC day, from the daily counts alone and apart from any dataset."""
    window_days: int | None = Field(default=None, ge=1, le=100_000)
    """Count only the last so many days."""
    half_life_days: float | None = Field(default=None, gt=0)
    """An event this old counts half."""

    @property
    def by_age(self) -> bool:
        return bool(self.window_days or self.half_life_days)


class PropensitySettings(ConfigSection):
    """How items' counts become propensities and inverse-propensity weights."""

    exposure: bool = True
    """Where the lake has impressions, count how often an item was shown, not how often it was taken."""
    position_decay: float | None = Field(default=None, ge=0)
    """An impression in slot r counts 1 / r to this power. Default: as random traffic shows, or else 0."""
    positive_exponent: float = Field(default=0.5, ge=0)
    """ω of DCR Eq. 25."""
    negative_exponent: float = Field(default=0.5, ge=0)
    """ρ of DCR Eq. 25."""
    positive_floor: float = Field(default=0.0, ge=0, le=1)
    """The least θ⁺. An item with no training event already counts as having one."""
    negative_floor: float = Field(default=0.1, gt=0, le=1)
    """The least θ⁻, which would be 0 for the top item."""
    ips_cap_quantile: float = Field(default=0.5, gt=0, le=1)
    """IPS-C and IPS-CN cap their weights at this quantile over items."""
    ips_exponent: float = Field(default=1.0, ge=0)
    """Applied last to the three IPS weights."""


class WorldSettings(ConfigSection):
    """The users and items of the simulated world, which runs day by day."""

    merit: float = Field(default=0.5, ge=-1, le=1)
    """The correlation of an item's fame with its quality."""
    quality: float = Field(default=0.7, ge=0)
    """The standard deviation of quality, in the log-odds of a like."""
    taste: float = Field(default=1.5, ge=0)
    """Likewise of how well an item suits a user."""
    fame: float = Field(default=1.2, ge=0)
    """The standard deviation of the logarithm of how readily the shop's own shelves show an item."""
    drift: float = Field(default=0.0, ge=0, le=1)
    """The share of a taste's variance that each day replaces."""
    arrivals: float = Field(default=0.0, ge=0, le=0.9)
    """The share of items, and of users, that arrive after the first day."""
    days: int = Field(default=40, ge=1)
    """The length of the log."""
    visits: float = Field(default=0.4, gt=0, le=1)
    """The chance that a user comes on a day."""
    random_share: float = Field(default=0.02, ge=0, le=1)
    """The share of slots that show an item at random."""


class SimulateSettings(ConfigSection):
    """The kind and the size of a simulated log."""

    kind: Literal["shop", "world"] = "shop"
    """``shop`` runs on Spark at any size. ``world`` runs in memory, day by day, with the ``world`` settings."""
    users: int = Field(default=3000, ge=1)
    items: int = Field(default=600, ge=2)
    events: int = Field(default=60_000, ge=1)
    topics: int = Field(default=10, ge=1)
    """Each item has one, and each user a taste for one."""
    conformity: float = Field(default=0.5, ge=0, le=1)
    """The mean pull of a bestseller on a user, apart from their taste."""
    rounds: int = Field(default=4, ge=1)
    """How often what is shown is renewed from what was chosen."""
    blockbuster: float = Field(default=0.0, ge=0, lt=1)
    """The share of visits that take item 0 whatever is shown, to try jobs on a skewed log."""
    shown_at_random: int = Field(default=40, ge=1)
    """Items shown to each user for validation, and as many for test."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.topics > min(self.users, self.items):
            raise ValueError("topics cannot outnumber users or items")
        if self.events < self.users * self.rounds:
            raise ValueError("events must be at least users × rounds")
        return self
