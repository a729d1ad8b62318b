"""The signs that a training has collapsed, each with its likely cause."""

from collections.abc import Iterator

from tailwise.jobs.config import Config
from tailwise.jobs.evaluation.list_figures import difference_words
from tailwise.jobs.evaluation.results import ListFigures, Overview
from tailwise.recmodels.evaluation.intervals import significantly_above, significantly_below

_HANDFUL = 5
"""All lists together hold a handful of items if they would fill no more lists than this."""


def is_handful(figures: ListFigures, k: int) -> bool:
    """Whether all lists hold only a handful of items, of a catalogue and in slots for ten times as many."""
    return figures["items"] <= min(_HANDFUL * k, figures["catalogue"] / 10, figures["slots"] / 10)


def warnings(config: Config, knob: float, best_epoch: int, epochs: int, evaluation: Overview) -> Iterator[str]:
    """Warn of a run's signs of collapse, by its evaluation's overview. A control is meant to be poor, and gets none."""
    test = evaluation["headline"].get("test")
    if not config.model.parts.learns:
        return
    if best_epoch == 1 < epochs:
        yield (
            f"validation chose the first of {epochs} epochs, so the model has learned next to nothing. "
            f"Likely cause: {_why_first_epoch(config, evaluation)}."
        )
    if not test or not test["model"]:
        return
    model, popular, k = test["model"], test["most_popular"], test["k"]
    liked_more = "likes" in evaluation and significantly_above(evaluation["likes"]["change"])  # better evidence
    if model["accuracy"] < popular["accuracy"] and not liked_more:
        sure = "is" if significantly_below(test["difference"]) else "may be"
        yield (
            f"the model {sure} less accurate than the bestseller list: on test, NDCG@{k} is {model['accuracy']:.4f} "
            f"against {popular['accuracy']:.4f}, a difference of {difference_words(test['difference'])}. "
            f"Likely cause: {_why_poor(config, knob, best_epoch, evaluation)}."
        )
    if is_handful(model, k):
        yield (
            f"all test lists together hold only {model['items']:,} of {model['catalogue']:,} items. "
            f"Likely cause: {_why_poor(config, knob, best_epoch, evaluation)}."
        )


def _unguarded(config: Config) -> str | None:
    if config.train.select.weighting == "ipw" and config.train.guard is None:
        return "the weighted metric chose unguarded, and it rewards listing rare items blindly; set train.guard=0.05"
    return None


def _why_first_epoch(config: Config, evaluation: Overview) -> str:
    users = evaluation["validation"]["evaluated"]
    if users < 200:
        return _unguarded(config) or f"{users:,} validation users are too few to choose; raise split.validation_share"
    return _unguarded(config) or "train.learning_rate is too high, or train.patience too low for a slow start"


def _why_poor(config: Config, knob: float, best_epoch: int, evaluation: Overview) -> str:
    model, events = config.model, evaluation["census"]["test"]["events"]
    if config.train.catalogue == "all" and config.split.kind in ("auto", "time") and knob:
        return "debiasing lifts the items that training never met; set train.catalogue=training"
    if knob and (unguarded := _unguarded(config)):
        return unguarded
    if knob and model.fixed_knob is not None and not model.blend.in_use:
        return f"model.fixed_knob={model.fixed_knob:g} takes too much of popularity off"
    if model.parts.weighting != "none":
        return f"the {model.parts.weighting} weights favour rare items too much; try a lower propensity exponent"
    if model.first_stage.learns and not model.blend.in_use and best_epoch >= 0.9 * config.train.epochs:
        return "it was still learning at its last epoch; raise train.epochs or train.learning_rate"
    if events["cold"] > events["evaluated"] / 2:
        return "most test events are of items that are newer than training; lower split.validation_share"
    if model.blend.in_use or model.ranks_candidates:
        return "these histories say little about what their users take later, or validation had too few users to tell"
    return "this model does not suit the log; with no model.* key, a run fits the default model"
