"""Nights in a closed loop: each night's lists make the next day's log."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.chooser.bench import Bench, heading, row
from benchmarks.chooser.worlds import FIRST_SEED, WORLDS
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.preparation.world import World, events_of, numbers
from tailwise.jobs.run import run
from tailwise.pipelines.storage import remove_folder
from tailwise.recmodels.data.groups import gini

NIGHTS = 10
EXPLORE = 0.05
_BROWSING = 0.3
"""Beside the lists, the shop's own shelves keep this share of their visits. That is how new items and users get in."""


def table(bench: Bench, seeds: int) -> Iterator[str]:
    """Tailwise has no setting but exploration. Its base is the same model with no debiasing or exploration."""
    yield heading("World, seed", "Lists", "Likes taken", "True like rate", "On the last day", "Gini", "Last model")
    for seed, world in ((FIRST_SEED + number, world) for number in range(seeds) for world in ("growth", "merit")):
        shared, name = (*WORLDS[world], "world.days=25", "shards.at_least=1"), f"loop-{world}-{seed}"
        context = bench.context(name, *shared, f"recommend.explore={EXPLORE}", "recommend.explore_rare=0.25")
        ours = bench.once(name, partial(live, bench, context, seed))
        context = bench.context(f"{name}-base", *shared).updated(ours["base"])
        base = bench.once(f"{name}-base", partial(live, bench, context, seed))
        for arm, found in (("base", base), ("Tailwise", ours)):
            rates = f"{np.mean(found['rates']):.3f}", f"{found['rates'][-1]:.3f}"
            yield row(f"{world}, {seed}", arm, f"{found['likes']:,}", *rates, f"{found['gini']:.3f}", found["model"])


def live(bench: Bench, context: Context, seed: int) -> Record:
    """Run the nights. Every figure counts the explored slots too."""
    name, config = context.lake.root.name, context.config
    for leftover in (context.lake.root, bench.work / "logs" / name):  # an interrupted loop starts again
        remove_folder(leftover)
    world = World(config.simulate, config.world.model_copy(update={"random_share": 0}), seed, NIGHTS)
    events, shown = events_of(world.history()), None
    rates, likes, exposure = [], 0, np.zeros(config.simulate.items, dtype=np.int64)
    for night in range(NIGHTS):
        impressions = None if shown is None else bench.log(f"{name}/shown-{night}", shown)
        results = dict(run(context, bench.log(f"{name}/events-{night}", events), impressions=impressions))
        shown = world.answer(context.lake.read("recommendations", run_id=results["recommend"]["run_id"]))
        users, items = numbers(shown["user_id"]), numbers(shown["item_id"])
        rates.append(float(world.like_chances()[users, items].mean()))
        np.add.at(exposure, items, 1)
        likes += len(events_of(shown))
        events = pa.concat_tables([events_of(shown), events_of(world.browse(share=_BROWSING))])
        world.next_day()
    found: Record = {"rates": rates, "likes": likes, "gini": gini(*np.unique(exposure, return_counts=True))}
    if "auto" not in results:
        return found | {"model": config.model.title}
    settings = results["auto"]["settings"]
    base = settings | {"model": settings["model"] | {"reranker": "none", "fixed_knob": None}}
    return found | {"model": results["auto"]["model"], "base": base}
