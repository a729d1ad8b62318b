"""Measuring a run's placements on test, with a sample of its users."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tailwise.jobs.context import Context
from tailwise.jobs.lake import ids
from tailwise.jobs.lake.list_settings import ListSettings, followed
from tailwise.jobs.serving.asking import id_lists
from tailwise.jobs.serving.policies import policy_of, request_of
from tailwise.jobs.training import lookup
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Ragged

if TYPE_CHECKING:
    from tailwise.jobs.serving.parts import LakePart
    from tailwise.recmodels.evaluation.placements import PlacementFigures

_USERS, _EVENTS = 2000, 3_000_000
"""Shards are read until so many users judge, and until so many events give the counts of sales."""


def evaluate_placements(context: Context, run_id: str, listed: ListSettings) -> dict[str, "PlacementFigures"]:
    """Measure the placements of an evaluated run under the settings of some lists, unless that is done."""
    from tailwise.jobs.serving.parts import lake_users

    run, config = lookup.trained(context, run_id), context.config.with_sections(listed.sections)

    def measure() -> dict[str, "PlacementFigures"]:
        policy = policy_of(context.lake, config, listed.id_lists(context.lake) or id_lists(config))
        with (
            context.terminal.bar("placements"),
            lake_users(context, run, run_id, policy, request_of(config, 0)) as users,
        ):
            return next(users.before(Part.TEST).each(_measure, only=0))

    settings = ids.chosen(run.config, "evaluate") | {"lists": ids.digest(listed.stored, followed(context.lake))}
    return context.once("placements", run_id, settings, measure)


def _measure(first: "LakePart") -> dict[str, "PlacementFigures"]:
    from tailwise.jobs.serving.parts import LakePart
    from tailwise.recmodels.data.query import Query
    from tailwise.recmodels.evaluation.placements import measure_placements
    from tailwise.recmodels.fitting.sales import fit_sales
    from tailwise.recmodels.recommender import Recommender

    earlier, queries, later = list[Ragged](), list[Query](), list[Ragged]()
    for part in (LakePart(first.data, first.listing, index) for index in range(first.data.shards)):
        (shard, _), wanted = part.shard, _USERS - sum(map(len, later))
        earlier.append(shard.events.keep(shard.parts < Part.TEST))
        own = shard.events.keep(part.held_out.inside(shard)).renumbered(part.loaded.numbers)
        if len(rows := np.flatnonzero(own.lengths * earlier[-1].lengths)) and wanted > 0:
            rows = np.random.default_rng(0).permutation(rows)[:wanted]
            queries, later = [*queries, part.query.take(rows)], [*later, own.take(rows)]
        if wanted <= 0 and sum(len(each.values) for each in earlier) >= _EVENTS:
            break
    if not later:
        return {}
    sales = fit_sales(Ragged.concat(earlier), first.data.items("item_popularity")["item_id"].combine_chunks(), 0)
    model = first.loaded.recommender
    recommender = Recommender(
        model.stored, str(model.retriever.ranker.device), policy=model.policy, sales=lambda: sales
    )
    users = replace(Query.concat(queries), exclude_seen=first.request.exclude_seen, excluded=model.excluded())
    return measure_placements(recommender, users, Ragged.concat(later))
