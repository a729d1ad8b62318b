"""`tailwise rerank` on many scores."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.catalogue.lakes import TAILWISE

_USERS, _ITEMS, _EVENTS, _SCORES = 100_000, 20_000, 10, 100


def table(_: Path, develop: bool) -> Iterator[str]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}.parquet" for name in ("log", "scores")]
        for file, each in zip(files, (_EVENTS, _SCORES), strict=True):
            items = (_ITEMS * rng.random(_USERS * each) ** 2).astype(int)
            pl.DataFrame(
                {"user": np.arange(_USERS).repeat(each), "item": items, "score": rng.random(len(items))}
            ).write_parquet(file)
        started = time.monotonic()
        said = subprocess.check_output(
            [TAILWISE, "rerank", *files, "--lake", f"{folder}/lake", "--set=rerank.strength=0.3"], text=True
        )
        yield from (said, f"{time.monotonic() - started:.0f} s")
