"""Settings of the lists that a model writes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tailwise.pipelines.settings import ConfigSection

Share = Annotated[float, Field(ge=0, le=1)]
_REDIS = ("redis://", "rediss://", "unix://")


class RecommendSettings(ConfigSection):
    """Which lists are written: how long, for whom, and under which limits of exposure."""

    k: int = Field(default=10, ge=1)
    """The length of each user's list."""
    users: Literal["dataset", "all"] = "dataset"
    """``all`` is every user of the lake's latest events, also those whom the filters or the run's age left out."""
    allow: str | None = None
    """A file with an item id on each line. Only these items are recommended."""
    block: str | None = None
    """Likewise, items that never are."""
    fallback: Literal["most_popular", "none"] = "most_popular"
    """What a user gets whose history holds no item that the model knows."""
    similar: int = Field(default=0, ge=0)
    """The length of each item's list of similar items."""
    explore: float = Field(default=0.0, ge=0, le=1)
    """The share of slots that get an item at random."""
    explore_rare: float = Field(default=0.0, ge=0, le=2)
    """An item with n events is drawn in proportion to 1 / (n + 1) to this power."""
    min_exposure: int = Field(default=0, ge=0)
    """The fewest lists in which each item stands."""
    max_exposure: int | None = Field(default=None, ge=1)
    """The most."""
    floors: dict[str, Share] = Field(default_factory=dict)
    """A group's least share of all slots: ``tail``, ``mid``, ``head``, ``new``, ``COLUMN=VALUE`` or ``COLUMN``."""
    caps: dict[str, Share] = Field(default_factory=dict)
    """Likewise the greatest. A bare column limits each of its values."""
    exact_up_to: float = Field(default=1e11, ge=0)
    """Past so many users × items, lists come from an index."""
    recall: float = Field(default=0.95, gt=0, le=1)
    """The share of the exact lists that an index must find, in the head, the middle and the tail. 1 is no index."""

    @property
    def limits(self) -> tuple[object, ...]:
        """The floors and caps."""
        return self.min_exposure, self.max_exposure, self.floors, self.caps

    @property
    def allocates(self) -> bool:
        return any(self.limits)

    @model_validator(mode="after")
    def _check(self) -> Self:
        crossed = [name for name, share in self.floors.items() if share > self.caps.get(name, 1)]
        if crossed or self.min_exposure > (self.max_exposure or self.min_exposure):
            raise ValueError(f"the floor of {crossed[0] if crossed else 'each item'} is above its cap")
        return self


class ServeSettings(ConfigSection):
    """Where the HTTP service listens, and which requests it takes."""

    host: str = "127.0.0.1"
    """The address to listen on. ``0.0.0.0`` is every one that the machine has."""
    without_token: bool = False
    """Answer anyone who can reach the service, under any host name. Otherwise that needs ``TAILWISE_TOKEN``."""
    root_path: str = ""
    """The prefix that a proxy takes off each path, such as ``/recommendations``."""
    port: int = Field(default=8000, ge=0, le=65535)
    """0 takes any free port."""
    max_bytes: int = Field(default=1 << 20, ge=1)
    """A larger request is refused."""
    max_k: int = Field(default=1000, ge=1)
    """The longest list that can be asked for."""
    poll_seconds: float = Field(default=2.0, gt=0)
    """How often to look at the lake between requests, and in an object store at all."""
    journal: str | Literal[False] | None = None
    """Where posted events and served lists wait for the night: a folder, or a URL of Redis. By default the lake."""
    events_per_second: float = Field(default=2000, gt=0)
    """The most that one process takes."""

    @property
    def journal_in_redis(self) -> bool:
        return "://" in (self.journal or "")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.journal == "" or (self.journal_in_redis and not str(self.journal).startswith(_REDIS)):
            raise ValueError(f"journal takes false, a local folder, or a URL that starts with {', '.join(_REDIS)}")
        return self
