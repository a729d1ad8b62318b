"""The results of training, in words."""

from collections.abc import Iterator

from tailwise.jobs.config import Config
from tailwise.jobs.training.auto_summary import describe_fit
from tailwise.jobs.training.refit import RefitResult
from tailwise.jobs.training.train import TrainResult

_FITTED_AGAIN = "  what is served was fitted once more, to all events; the figures are of the fit that held some out"


def run(r: TrainResult, config: Config, title: str) -> Iterator[str]:
    """Say what validation chose for a run."""
    select, model = config.train.select, config.model
    knob = model.knob and model.knob.rpartition(".")[2]
    chosen = f"epoch {r['best_epoch']} of {r['epochs']}" if model.learns else "no training of its own"
    chosen = model.title if model.solved or model.blend.in_use else chosen
    line = f"{title} {r['run_id']}: {chosen}" + (f", {knob} = {r['knob']:g}" if knob else "")
    line += f", started from {r['starts_from']}" if r.get("starts_from") else ""
    if (account := r.get("account")) and not r["by_likes"]:
        yield line
        yield from describe_fit(account)
        yield from [_FITTED_AGAIN] if r["final_fit"] else []
        return
    if r["validation"] is None:
        yield f"{line}; nothing was tuned, as no user can be evaluated on validation"
        return
    protocol = f"{select.candidates}, {select.weighting}"
    if r.get("by_likes"):
        yield f"{line}; chosen by random traffic, at a smoothed like rate of {r['validation']:.4f}"
    else:
        yield f"{line}; validation {select.metric}@{select.k} {r['validation']:.4f} ({protocol})"
    yield from describe_fit(account) if account else ()
    if len(model.knobs) > 1 and r["knob"] == max(model.knobs):
        yield f"  {knob} is at the top of model.{model.knob}: a wider grid may do better"
    if (correlation := r.get("gate_correlation")) is not None:
        wrong = f", so {knob} cannot take popularity off" if correlation <= 0 else ""
        yield f"  its item gate has a rank correlation of {correlation:+.2f} with popularity{wrong}"
    if r.get("final_fit"):
        yield _FITTED_AGAIN


def refit(r: RefitResult) -> Iterator[str]:
    yield f"Refit {r['run_id']}: run {r['refit_of']} again, on all events"
