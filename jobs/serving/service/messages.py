"""What the service takes and gives."""

from typing import Annotated, Any, cast

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

from tailwise.recmodels.data.query import LAST_PAGE
from tailwise.recmodels.placements.placements import ListRequest
from tailwise.recmodels.policy.conditions import MOST_BOOSTS
from tailwise.recmodels.requests import WORTH

Id = StrictStr | StrictInt
Value = StrictStr | StrictInt | float


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class _OfUser(_Request):
    user_id: Id | None = None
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
    items: list[Item]
    fallback: bool = False
    """Whether nothing is known of the user's taste, so that the items are those that sell."""


class Health(BaseModel):
    """Which release answers, and whether the lake has moved on."""

    run_id: str
    release: int | None
    version: int
    """That of the lake's `live.json` which is served in full."""
    behind: str | None
    """Why a newer one may not be, be that a problem or only for the moment."""
    problem: str | None
    """Why the lake cannot be followed. The run that is named still answers."""
