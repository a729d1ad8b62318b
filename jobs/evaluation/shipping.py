"""The terms under which a run's lists ship, and so are measured."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import Tree
from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.lake.list_settings import ListSettings, followed
from tailwise.jobs.serving.asking import id_lists
from tailwise.jobs.serving.policies import measured_request_of, policy_of, shapes_lists
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.policy.policy import Policy

if TYPE_CHECKING:
    from tailwise.jobs.serving.parts import LakeUsers


@dataclass(frozen=True)
class Shipping:
    """A run, with the settings and the policy of its lists."""

    run: RunInputs
    policy: Policy
    settings: Tree
    """What a measurement depends on beside the model. Empty if the lists are the model's own best items."""

    @classmethod
    def of(cls, context: Context, run: RunInputs, listed: ListSettings | None) -> "Shipping":
        """Take the settings of some lists, or without any the config's."""
        config, lists = (listed.config, listed.id_lists(context.lake)) if listed else (context.config, None)
        run = replace(run, config=run.config.model_copy(update={"rules": config.rules, "recommend": config.recommend}))
        policy = policy_of(context.lake, run.config, lists := lists or id_lists(config))
        if not shapes_lists(run, policy):
            return cls(run, Policy(), {})
        return cls(run, policy, {"lists": ids.digest(list_settings(config), followed(context.lake), lists)})

    @contextmanager
    def users(self, context: Context, model_id: str, *parts: Part, knob: float | None = None) -> Iterator["LakeUsers"]:
        """Prepare a model's lists for all users, as their histories stood before each of these parts."""
        from tailwise.jobs.serving.parts import lake_users
        from tailwise.recmodels.bulk import prepare

        sizes = context.popularity_of(self.run.dataset_id)
        request = measured_request_of(self.run.config, sizes["users"] * sizes["items"])
        with lake_users(context, self.run, model_id, self.policy, request, knob) as users:
            for part in parts:
                prepare(users.before(part), request)
            yield users


def list_settings(config: Config) -> Tree:
    return ids.non_default(config, "rules", "recommend")
