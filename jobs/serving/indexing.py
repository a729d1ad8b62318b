"""Building the index of a large catalogue in one worker, for all of them to search."""

from pathlib import Path

from tailwise.jobs.lake import Record
from tailwise.jobs.lake.inputs import IdLists, RunInputs
from tailwise.jobs.serving.worker import index_file, served_model
from tailwise.pipelines.storage import write_whole
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.ranking.index.recall import Wanted, widened


def build_index(data: RunInputs, part: int, lists: IdLists, staged: Path) -> Record:
    """Write an index beside the policy. Give its ``probes``, ``cells`` and ``recall``, or why lists stay ``exact``."""
    served, config = served_model(data, data.run_id, lists, staged), data.config
    model, askers, ask = served.stored.model, served.part(part), served.ask
    if model.counts.is_cuda:
        return {"exact": "a GPU ranks them"}
    if config.recommend.allocates or not served.lister.plain:
        return {"exact": "new items, users' attributes, floors, caps and rules for single lists need every score"}
    groups = popularity_groups(model.popularity.count, config.evaluate.head_share, config.evaluate.tail_share)
    wanted = Wanted(ask.k, served.stored.knob, ask.exclude_seen, ask.barred, groups)
    found = widened(served.recommender.ranker, askers.rows, askers.histories, wanted, config.recommend.recall)
    if isinstance(found, str):
        return {"exact": found}
    search, recalls = found
    write_whole(index_file(staged), search.index.to_bytes())
    by_group = {name: {"value": value, "places": places} for name, (value, places) in recalls.items()}
    return {"probes": search.probes, "cells": len(search.index.cells), "recall": by_group}
