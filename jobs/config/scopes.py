"""Which settings ``fit`` and ``rerank`` refuse, as they could not obey them.

Keys of other jobs, such as ``serve.port``, and of reading files are let through, so one config can serve everywhere.
"""

from tailwise.jobs.config import Config
from tailwise.jobs.config.trees import flattened
from tailwise.pipelines.errors import InputError

_NEEDS_A_LAKE = (
    *("input.list_id", "popularity.", "traffic.", "model.given.", "track.", "ray.address"),
    *("train.workers", "train.warm_start", "train.replay", "train.evidence"),
    *("recommend.users", "recommend.allow", "recommend.block"),
)
_OF_TRAINING = ("split.", "model.", "train.", "auto.reranker")
_OF_RERANKING = (
    *("model.penalty.", "model.allocation.", "model.xquad.", "model.centring.", "model.quality.", "model.plugins"),
    *("train.device", "train.catalogue", "train.evidence", "train.shuffle_shards"),
)
"""Those among the keys of training that ``rerank`` obeys."""
_OF_RULE = {
    "likes": ("compare.guard", "compare.traffic_lifts_guard", "compare.liked_by"),
    "least_bias": ("compare.budget", "compare.bias", "compare.least_gain"),
}


def check_in_memory(config: Config, call: str, on_a_lake: str) -> None:
    """Refuse what only a lake can do. The message names the ``call``, and the one to make ``on_a_lake``."""
    keys = [key for key in _changed(config) if key.startswith(_NEEDS_A_LAKE)]
    if config.split.kind not in ("auto", "time", "leave_one_out"):
        keys.append(f"split.kind={config.split.kind}")
    if config.model.needs_traffic or config.model.parts.needs_skipped:
        keys.append(f"the method {config.model.name}")
    if keys:
        raise InputError(f"tailwise.{call} cannot take {', '.join(keys)}; tailwise.open(lake).{on_a_lake} can")


def check_for_reranking(config: Config) -> None:
    """Refuse the settings of a model, its training and its split, and those of the rule that is not in use."""
    changed, rule = _changed(config), reranking_rule(config)
    keys = [key for key in changed if key.startswith(_OF_TRAINING) and not key.startswith(_OF_RERANKING)]
    if keys:
        raise InputError(
            f"rerank trains nothing and holds out only the later events, so it cannot take {', '.join(keys)}; "
            "see rerank.strength and compare.methods"
        )
    if config.recommend.similar:
        raise InputError("recommend.similar needs item vectors, and scores have none")
    for other, own in _OF_RULE.items():
        if other != rule and (keys := [key for key in changed if key in own]):
            raise InputError(f"rerank chooses by the rule {rule}, so {', '.join(keys)} would need compare.rule={other}")


def reranking_rule(config: Config) -> str:
    """Give the rule by which ``rerank`` chooses: ``least_bias``, unless the config names one."""
    return config.compare.rule if "rule" in config.compare.model_fields_set else "least_bias"


def _changed(config: Config) -> list[str]:
    idle = [*flattened(Config().model_dump(mode="json")), ("train.warm_start", False)]
    return [key for key, value in flattened(config.model_dump(mode="json")) if (key, value) not in idle]
