"""What it means to re-rank another system's scores, in a lake or in memory."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tailwise.jobs.analysis.comparison.candidates import candidates
from tailwise.jobs.analysis.comparison.contest import winning_config
from tailwise.jobs.analysis.comparison.results import Judgement
from tailwise.jobs.config import Config
from tailwise.jobs.config.scopes import check_for_reranking, reranking_rule
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.settings.methods import XQuADSettings

J = TypeVar("J", bound=Judgement)
_DEFAULT_METHODS = ("penalty", "allocation", "xquad")


def check_request(config: Config, later: bool) -> None:
    """Refuse a request with settings that cannot be obeyed, or that leaves nothing to decide how much to change."""
    check_for_reranking(config)
    asked = config.rerank.strength is not None or config.recommend.allocates or config.rules.columns
    if not later and not asked and not config.rules.diversity:
        raise InputError(
            "give later events, by which a re-ranker is chosen; or set rerank.strength, as in 0.3, "
            "or the exposure, as in recommend.min_exposure=1"
        )


def base_config(config: Config, scores_id: str, per_user: int, later: Sequence[str]) -> Config:
    """Give the config of the scores as they are. ``later`` are the deliveries that judge them."""
    # xQuAD scales its pool's scores, so the pool must lie well within what the system has scored.
    pool, most = config.model.xquad.pool, max(config.recommend.k, per_user // 2)
    if pool > most and pool != XQuADSettings.pool:
        raise InputError(f"model.xquad.pool can be at most {most:,}, as most users have {per_user:,} scores")
    model = {"backbone": "given", "method": "none", "given": {"scores": scores_id}, "xquad": {"pool": min(pool, most)}}
    split = {"kind": "later", "later": [scores_id, *later]} if later else {"hold_out": False}
    compare = {"rule": reranking_rule(config), "methods": list(config.compare.methods or _DEFAULT_METHODS)}
    return config.updated({"model": model, "split": split, "evaluate.new_users": False, "compare": compare})


def choose_reranker(base: Config, compare: Callable[[], J]) -> tuple[Config, J | None]:
    """Give the config of the lists: at ``rerank.strength``, or by a comparison on later events, which is given too."""
    if strength := base.rerank.strength:
        return base.updated({"model": {"method": "penalty", "fixed_knob": strength}}), None
    if strength == 0 or not base.split.later:
        return base, None
    judgement = compare()
    winner = winning_config(candidates(base), judgement)
    return winner.updated({"model.loss": base.model.loss}) if winner else base, judgement
