"""What it means to re-rank another system's scores, in a lake or in memory."""

from collections.abc import Sequence

from tailwise.jobs.config import Config
from tailwise.pipelines.errors import InputError

RERANKERS = ("penalty", "allocation", "xquad")


def check_request(config: Config, later: bool) -> None:
    """Refuse a request that names a model, or that leaves nothing to decide how much to change."""
    if config.model.backbone != "sasrec" or config.model.method != "dcr":
        raise InputError("rerank trains nothing, so it takes no model.backbone or model.method; see rerank.strength")
    if config.recommend.similar:
        raise InputError("recommend.similar needs item vectors, and scores have none")
    asked = config.rerank.strength is not None or config.recommend.allocates or config.rules.columns
    if not later and not asked and not config.rules.diversity:
        raise InputError(
            "give later events, by which a re-ranker is chosen; or set rerank.strength, as in 0.3, "
            "or the exposure, as in recommend.min_exposure=1"
        )


def base_config(config: Config, scores_id: str, per_user: int, later: Sequence[str]) -> Config:
    """Give the config of the scores as they are. ``later`` are the deliveries that judge them."""
    # xQuAD scales its pool's scores, so the pool must lie well within what the system has scored.
    pool = min(config.model.xquad.pool, max(config.recommend.k, per_user // 2))
    model = {"backbone": "given", "method": "none", "given": {"scores": scores_id}, "xquad": {"pool": pool}}
    split = {"kind": "later", "later": [scores_id, *later]} if later else {"hold_out": False}
    compare = {"rule": "least_bias", "methods": list(config.compare.methods or RERANKERS)}
    return config.updated({"model": model, "split": split, "evaluate.new_users": False, "compare": compare})


def at_strength(base: Config) -> Config:
    strength = base.rerank.strength
    return base.updated({"model": {"method": "penalty", "fixed_knob": strength}}) if strength else base
