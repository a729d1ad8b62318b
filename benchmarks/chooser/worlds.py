"""`compare` in simulated worlds, against the true like rate of every setting that it could have chosen."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.chooser.bench import Bench, heading, row
from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.comparison.verdict import label
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.preparation.world import World, events_of, numbers, random_of
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Floats, Ragged, offsets_of
from tailwise.recmodels.recommender import Recommender

WORLDS = {
    "hype": ("simulate.users=5000", "simulate.items=600", "world.merit=0.1", "world.fame=1", "simulate.topics=8"),
    "merit": ("simulate.users=3500", "simulate.items=1000", "world.merit=0.9", "world.quality=0.9"),
    "drift": ("simulate.users=4500", "simulate.items=700", "world.merit=0.6", "world.drift=0.03", "simulate.topics=12"),
    "growth": (
        "simulate.users=6000",
        "simulate.items=900",
        "world.merit=0.3",
        "world.arrivals=0.5",
        "world.drift=0.005",
    ),
}
"""None of these, and none of the seeds from 300 on, was used to design the rule."""
_SASREC = "model.width=32", "model.blocks=1", "model.max_len=20", "train.epochs=15", "train.learning_rate=0.005"
BASES = {"ease": ("model.backbone=ease",), "als": ("model.backbone=als",), "sasrec": ("model.method=none", *_SASREC)}
FIRST_SEED = 300


def table(bench: Bench, seeds: int) -> Iterator[str]:
    """Each base meets each world at seeds of its own."""
    yield heading("World, seed", "Base", "Evidence", "Chosen", "Base's likes", "Chosen", "Best", "Share of the gain")
    shares: dict[str, list[tuple[float, float]]] = {"log": [], "random": []}
    for number in range(seeds * len(BASES)):
        base, seed = list(BASES)[number % len(BASES)], FIRST_SEED + number
        for world, evidence in ((world, evidence) for world in WORLDS for evidence in shares):
            name = f"{world}-{seed}-{evidence}"
            context = bench.context(
                name, *WORLDS[world], *BASES[base], "compare.seeds=1", "compare.liked_by=ipw", "shards.at_least=1"
            )
            found = bench.once(name, partial(_measure, bench, context, seed, evidence == "random"))
            gain, possible = found["chosen"] - found["base"], found["best"] - found["base"]
            shares[evidence].append((gain, possible))
            rates = (f"{found[key]:.3f}" for key in ("base", "chosen", "best"))
            yield row(f"{world}, {seed}", base, evidence, found["name"], *rates, f"{gain / (possible or 1):.0%}")
    yield heading("Evidence", "Mean share of the best gain", "Least gain in the like rate")
    for evidence, pairs in shares.items():
        yield row(evidence, f"{np.mean([gain / (best or 1) for gain, best in pairs]):.0%}", f"{min(pairs)[0]:+.3f}")


def _measure(bench: Bench, context: Context, seed: int, random: bool) -> Record:
    name, world = context.lake.root.name, World(context.config.simulate, context.config.world, seed)
    shown = world.history()
    if random:
        ingest(context, bench.log(f"{name}-traffic", random_of(shown)), random=True)
    events = events_of(shown if random else shown.filter(~pc.field("random")))
    result = dict(compare(context, bench.log(name, events)))["compare"]
    truth = {
        entry["name"]: dict(zip(knobs, true_likes(context, entry["run_ids"][0], world, events, knobs), strict=True))
        for entry in result["entries"]
        for knobs in [[point["knob"] for point in entry["points"]]]
    }
    winner = next(entry for entry in result["entries"] if entry["name"] == (result["winner"] or "base"))
    return {
        "name": label(winner),
        "base": truth["base"][0],
        "chosen": truth[winner["name"]][winner["chosen"]["knob"]],
        "best": max(max(own.values()) for own in truth.values()),
        "truth": truth,
    }


def true_likes(context: Context, run_id: str, world: World, events: pa.Table, knobs: list[float]) -> Floats:
    """Give the mean chance of a like in the top ten of every user with a history, at each knob."""
    model = Recommender(context.lake.model(run_id), final=False)
    events = events.filter(model.stored.indices_of(events["item_id"]) >= 0)
    events = events.sort_by([("user_id", "ascending"), ("event_time", "ascending")])
    user_ids, lengths = pc.value_counts(events["user_id"]).flatten()
    histories = Ragged(model.stored.indices_of(events["item_id"]), offsets_of(np.asarray(lengths)))
    chances = world.like_chances()[np.ix_(numbers(user_ids), numbers(model.stored.item_ids))]
    users, totals = model.user_rows(user_ids.to_pylist()), np.zeros(len(knobs))
    for rows in user_blocks(np.arange(len(users)), histories):
        own = histories.take(rows)
        tops = model.ranker.tops(model.ranker.encode(users[rows], own), own, 10, knobs)
        totals += [chances[rows[top.items.rows], top.items.values].sum() for top in tops]
    return totals / (10 * len(users))
