"""What the service takes and gives."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, cast

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, StrictInt, StrictStr, field_validator

from tailwise.pipelines.logs.plausibility import MOST_RATING, SPREADSHEET_ID, time_limits
from tailwise.pipelines.settings import InputSettings
from tailwise.recmodels.data.query import LAST_PAGE
from tailwise.recmodels.placements.placements import ListRequest
from tailwise.recmodels.policy.conditions import MOST_BOOSTS
from tailwise.recmodels.requests import WORTH

Id = StrictStr | StrictInt
Value = StrictStr | StrictInt | float
MOST_EVENTS = 1000
_AHEAD = timedelta(hours=1)
_RULES = InputSettings()
_UNWRITABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


UserId = Annotated[StrictStr, Field(max_length=_RULES.max_id_length)] | StrictInt
"""It is logged, so it has a limit."""


class _OfUser(_Request):
    user_id: UserId | None = None
    history: list[Id] | None = None
    """Oldest first. By default, the user's as of the release."""
    times: list[Annotated[int, Field(ge=0, lt=2**40)]] | None = None
    """The history's Unix times, which the default model reads, as does one with `time_gaps`."""


class Boosted(_Request):
    """Multiplies the odds of the items that pass a filter. Below 1, it lowers them."""

    filter: dict[str, Any]
    by: float


class _OfList(_Request):
    placement: str | None = None
    """By default `for_you`, and for an item `similar`."""
    k: int | None = Field(default=None, ge=1)
    """By default, the length of the placement's lists, or of the release's."""
    allow: list[Id] | None = None
    """Only these items are listed."""
    block: list[Id] | None = None
    """These items are not."""
    filter: dict[str, Any] | None = None
    """For each of some columns of the catalogue: a value, a list of values, or any of `min`, `max` and `not`."""
    boost: list[Boosted] | None = Field(default=None, max_length=MOST_BOOSTS)
    page: int = Field(default=1, ge=1, le=LAST_PAGE)
    """A later page holds nothing of the earlier ones."""

    def request(self) -> ListRequest:
        """Give those of the keys of a ``ListRequest`` that were named."""
        return cast(ListRequest, self.model_dump(include=set(ListRequest.__annotations__), exclude_defaults=True))


class RecommendRequest(_OfUser, _OfList):
    """A user id alone is answered from the table `recommendations`, and anything else by the model."""

    worth: list[Annotated[float, Field(ge=WORTH[0], lt=WORTH[1])]] | None = None
    """How much each event of the history counts."""
    attributes: dict[str, Value | list[Value]] | None = None
    """The user's, such as a country, in place of any that are stored."""
    exclude_seen: bool | None = None
    basket: list[Id] | None = None
    """The items in hand, for `bought_together` and `similar`. No list holds them."""
    explain: bool = False
    """Gives each item its `chance` and its `reason`."""


class ScoreRequest(_OfUser):
    """Asks for the score of each of some items, for one user."""

    items: list[Id]


class SimilarRequest(_OfList):
    """Asks for the items that are like one, or bought with it."""

    item_id: Id
    user_id: UserId | None = None
    """Chooses the arm of a test, and is logged. The list does not depend on it otherwise."""


def _storable(given: Id) -> Id:
    """Refuse an id that the night would reject, and trim it as that would."""
    text = str(given).strip(" \t\xa0")
    if not text or text in _RULES.missing_ids or len(text) > _RULES.max_id_length or _UNWRITABLE.search(text):
        raise ValueError(f"an id is plain text of 1 to {_RULES.max_id_length:,} characters, and no placeholder")
    if re.match(SPREADSHEET_ID, text):
        raise ValueError("this id has been rounded by a spreadsheet")
    return text


StoredId = Annotated[Id, AfterValidator(_storable)]
_Word = Annotated[StrictStr, Field(max_length=64), AfterValidator(_storable)]


class Event(_Request):
    """Something that a user has done with an item."""

    user_id: StoredId
    item_id: StoredId
    time: datetime | None = None
    """Unix time or ISO 8601, by default now. With it, an event that is sent twice counts once."""
    event_type: _Word | None = Field(default=None, validation_alias=AliasChoices("type", "event_type"))
    """As in the log. One such as `dislike` keeps the item out of the user's lists."""
    list_id: _Word | None = None
    """That of the answer in which the user found the item."""
    rating: float | None = Field(default=None, gt=-MOST_RATING, lt=MOST_RATING)
    weight: float | None = Field(default=None, gt=-WORTH[1], lt=WORTH[1])
    basket: StoredId | None = None

    @field_validator("time")
    @classmethod
    def _plausible(cls, time: datetime | None) -> datetime | None:
        time = time and time.replace(tzinfo=time.tzinfo or UTC)
        if time and not time_limits(_RULES)[0] <= time <= datetime.now(UTC) + _AHEAD:
            raise ValueError("it must lie between 1980 and an hour from now")
        return time


class EventsRequest(_Request):
    """Some events. All are taken, or none."""

    events: list[Event] = Field(max_length=MOST_EVENTS)


class Accepted(BaseModel):
    """How many events have been stored."""

    accepted: int


class Item(BaseModel):
    """One item of an answer."""

    item_id: str
    score: float | None
    """Null for an item that was drawn at random, or that has no score."""
    title: str | None = None
    chance: float | None = None
    """Only with `explain`: that the user takes the item while the list is live, if they come back at all."""
    reason: str | None = None
    """Likewise: a cause without which the item's score is lower."""


class Items(BaseModel):
    """An answer: the items, and the run that gave them."""

    run_id: str
    release: int | None
    list_id: str | None = None
    """Send it with the events that come of this list. Scores have none."""
    items: list[Item]
    fallback: bool = False
    """Whether nothing is known of the user's taste, so that the items are those that sell."""


class Health(BaseModel):
    """Which release answers, and whether the lake has moved on."""

    run_id: str
    release: int | None
    challenger: dict[str, Any] | None
    """During a test, its `release`, `run_id`, `test` and `share`."""
    version: int
    """That of the lake's `live.json` which is served in full."""
    behind: str | None
    """Why a newer one may not be, be that a problem or only for the moment."""
    problem: str | None
    """Why the lake cannot be followed, or the journal fails. The run that is named still answers."""
