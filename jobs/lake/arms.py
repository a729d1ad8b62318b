"""The arms of an A/B test: which users get the challenger. ``pipelines.served`` does the same in Spark."""

from typing import TypedDict

from tailwise.recmodels.data.ids import user_hash

CURRENT, CHALLENGER = "current", "challenger"


class Challenger(TypedDict):
    """A release that is live beside the current one, for a share of the users."""

    release: int
    run_id: str
    test: int
    """The number of the release with which the test began."""
    share: float


def is_challenged(user_id: str, test: int, share: float) -> bool:
    """Tell whether a user is in the challenger's arm. That stays so for a test, and is drawn anew for the next."""
    return int(user_hash(f"{test}:{user_id}")[:8], 16) < share * 2**32
