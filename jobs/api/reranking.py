"""``tailwise.rerank``: another system's scores, debiased in this process."""

from dataclasses import replace
from pathlib import Path

from tailwise.jobs.analysis.comparison.candidates import candidates
from tailwise.jobs.analysis.comparison.contest import contest
from tailwise.jobs.analysis.comparison.verdict import NEAREST_MISSES
from tailwise.jobs.analysis.reranking import base_config, check_request, choose_reranker
from tailwise.jobs.api.card import Card
from tailwise.jobs.api.fitting import attributes_given
from tailwise.jobs.api.model import Model, fitted_model
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config.scopes import check_in_memory
from tailwise.jobs.engines.ray import local_cores
from tailwise.jobs.memory import MemoryWorkspace
from tailwise.jobs.preparation.frames import as_frame, read_events
from tailwise.jobs.preparation.in_memory import dataset_of
from tailwise.jobs.preparation.score_frames import read_scores, scores_per_user, with_later
from tailwise.jobs.training.workspace import train_models
from tailwise.recmodels.compute.devices import own_torch_state

_NO_TABLE = "Keep the scores as they are, or raise compare.budget."


def rerank(
    frame: object,
    scores: object,
    settings: Settings | None = None,
    *,
    later: object = None,
    items: object = None,
    users: object = None,
    config: str | Path | None = None,
) -> Model:
    """Debias any system's frame of user, item and score, given the frame of events that it learned from.

    ``later`` events choose the least biased re-ranker within ``compare.budget``. Without them, set ``rerank.strength``
    or the exposure. Nothing is trained.
    """
    asked, events = config_from(None, config, settings), as_frame(frame)
    check_request(asked, later is not None)
    check_in_memory(asked, "rerank", "rerank(frame, scores)")
    given, read = read_scores(as_frame(scores), asked), read_events(events, asked.input)
    if later is not None:
        read = with_later(read, read_events(as_frame(later), asked.input), given["user_id"])
    base = base_config(asked, "frame", scores_per_user(given), ["frame"] * (later is not None))
    data = replace(dataset_of(read, base), described=attributes_given(asked, items, users), scores=given)
    workspace = MemoryWorkspace(data)
    with own_torch_state(local_cores(asked.ray)):
        field = candidates(base, controls=())
        chosen, judgement = choose_reranker(base, lambda: contest(workspace, workspace, field, misses=False))
        train_models(workspace, [chosen])
        measured = workspace.measures(run := workspace.run_of(chosen))
    verdict = [_NO_TABLE if line == NEAREST_MISSES else line for line in judgement["verdict"]] if judgement else []
    card = Card(
        config=chosen.portable(),
        library=events.implementation.value,
        dataset=data.summary,
        search=None,
        verdict=verdict,
        **measured,
    )
    return fitted_model(workspace.fitted(run).stored, run, card)
