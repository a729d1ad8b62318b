"""The steps of the policy, in the order in which they apply."""

from tailwise.recmodels.policy.boosting import Boosting
from tailwise.recmodels.policy.diversity import Diversity
from tailwise.recmodels.policy.exploration import Exploration
from tailwise.recmodels.policy.step import PolicyStep

STEPS: list[type[PolicyStep]] = [Boosting, Diversity, Exploration]
"""A step that changes scores comes before one that pins items."""
