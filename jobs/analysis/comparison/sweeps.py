"""Each candidate's validation figures at every value of its knob, and how sure their differences from the base are."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from tailwise.jobs.analysis.comparison.candidates import Candidate
from tailwise.jobs.analysis.comparison.choice import Point, SweptPoint, mean_points
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, ids
from tailwise.jobs.training import lookup
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ragged import Floats


def swept(context: Context, field: list[Candidate]) -> list[list[Point]]:
    """Give each candidate's points, as means over its seeds. The base comes first."""
    settings = context.config.compare
    accuracy = "none" if settings.rule == "likes" else settings.accuracy.weighting
    sweeps = [[_sweep(replace(context, config=config)) for config in candidate.configs] for candidate in field]
    base = _influence(sweeps[0])
    found: list[list[Point]] = []
    for by_seed in sweeps:
        points = list(map(SweptPoint, mean_points([sweep["points"] for sweep in by_seed])))
        influence = _influence(by_seed)
        errors = {name: np.linalg.norm(own - base[name][0], axis=1) for name, own in influence.items()}
        for place, point in enumerate(points):
            point["first_seed"] = by_seed[0]["points"][place][accuracy]
            point |= {f"{name}_error": float(own[place]) for name, own in errors.items()}
            point.influence = influence["likes"][place] if "likes" in influence else None
        found.append(list(points))
    return found


def _influence(by_seed: list[Record]) -> dict[str, Floats]:
    return {name: np.mean([sweep["influence"][name] for sweep in by_seed], axis=0) for name in by_seed[0]["influence"]}


def _sweep(context: Context) -> Record:
    """Measure a run on validation at each of its knobs. That is stored, so another rule costs no scoring."""
    run = lookup.trained(context)

    def work() -> Record:
        with context.terminal.bar(f"sweep {run.config.model.title}, seed {run.config.seed}"):
            from tailwise.jobs.evaluation.worker import measure_knobs

            found = reduce(add, context.engines.map_shards(measure_knobs, run))
        if not (points := found.points(run.config.model.knobs)):
            raise InputError("no user has both a history and a new validation item; check the split settings")
        means = [*found.accuracy.items(), ("likes", found.likes)]
        influence = {name: [each.stored_influence() for each in own.estimates()] for name, own in means if own}
        return {"points": points, "influence": influence}

    settings = ids.chosen(run.config, "evaluate") | {"figure": run.config.compare.model_dump()["accuracy"]}
    return context.once("sweep", run.run_id, settings | {"influence": 2}, work)
