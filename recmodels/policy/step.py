"""What a step of the policy is. ``policy.steps`` lists them."""

from abc import ABC, abstractmethod

from tailwise.recmodels.data.query import Query
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.sources.catalogue import Catalogue

POOL = 5
"""Candidates for each slot, where a list is more than its best items."""


class PolicyStep(ABC):
    """Changes the candidates' scores, or pins items to slots, before each list is chosen."""

    per_slot = 1
    """How many candidates it needs for each slot of a list."""

    def __init__(self, policy: Policy, catalogue: Catalogue, rules: Filter) -> None:
        self.policy, self.catalogue, self.filter = policy, catalogue, rules
        self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Check the settings, and work out what all queries share."""

    @abstractmethod
    def apply(self, candidates: Candidates, query: Query) -> Candidates:
        """Give the changed candidates, or the very same ones if the step is not in use."""
