"""Floors and caps in a lake, on one worker and on two."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import tailwise
from benchmarks.chooser.bench import heading, row

TAILWISE = str(Path(sys.executable).with_name("tailwise"))
_LIMITS = (
    "recommend.min_exposure=2",
    "recommend.max_exposure=300",
    "recommend.floors.tail=0.15",
    "recommend.caps.head=0.6",
)


def workers(data: Path, _: bool) -> Iterator[str]:
    """Count the places in the table itself. With more than eight shards and two cores, Ray's workers make the lists."""
    yield heading(
        "Workers", "Fewest and most lists of an item", "The tail's places", "The head's", "Same rows", "Seconds"
    )
    with tempfile.TemporaryDirectory() as folder:
        tables = []
        for cores in (1, 2):
            lake, settings = (
                Path(folder) / str(cores),
                ["model.backbone=ease", "split.hold_out=false", "shards.at_least=12"],
            )
            options = ["--lake", str(lake), *(f"--set={each}" for each in (*settings, *_LIMITS, f"ray.cpus={cores}"))]
            for command in (["prepare", str(data / "ml-1m/ml-1m.txt")], ["train"], ["recommend"]):
                started = time.monotonic()
                subprocess.run([TAILWISE, *command, *options], check=True, stdout=subprocess.DEVNULL)
            seconds, opened = time.monotonic() - started, tailwise.open(lake)
            tables.append(lists := pl.DataFrame(opened.recommendations()).drop("score"))
            items = pl.DataFrame(opened.table("item_popularity")).join(
                lists.group_by("item_id").len(), on="item_id", how="left"
            )
            by_count = (
                items.fill_null(0)
                .group_by("count")
                .agg(pl.col("len").sum(), events=pl.col("count").sum())
                .sort("count")
            )
            up_to = pl.col("events").cum_sum() / pl.col("events").sum()
            shares = (
                f"{by_count.filter(group)['len'].sum() / len(lists):.2%}" for group in (up_to <= 0.2, up_to > 0.5)
            )
            places = items["len"].fill_null(0)
            yield row(cores, f"{places.min()}, {places.max()}", *shares, lists.equals(tables[0]), f"{seconds:.0f}")
