"""What low ratings teach the default model, on ML-1M with 4 and 5 stars as likes."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import tailwise
from benchmarks.chooser.bench import heading, row
from benchmarks.first_run.logs import LOGS

_K, _LIKED = 10, 4


def table(data: Path, develop: bool) -> Iterator[str]:
    """Neither model lists what its user has rated before, so they differ only in what they have learned."""
    log = LOGS["ml-1m-timed"]
    events = pd.read_parquet(data / log.path).rename(columns={"user_id": "user", "item_id": "item"})
    events = events.assign(time=pd.to_datetime(events.pop("timestamp"), unit="s")).sort_values("time", kind="stable")
    given, hidden = log.cut(log.cut(events)[0] if develop else events)
    settings, likes = {"filter.min_rating": _LIKED}, given[given.rating >= _LIKED]
    yield heading("Given", "Lists", "Liked", "Rated low", "Share liked", "Items liked")
    for name, rows in {"The likes alone": likes, "All ratings": given}.items():
        model = tailwise.fit(rows, settings)
        for knob in (0, model.knob):
            lists = model.recommend_histories(given[given.user.isin(hidden.user)], _K, knob=knob)
            rated = lists.rename(columns={"user_id": "user", "item_id": "item"}).merge(hidden)
            liked = rated.rating >= _LIKED
            figures = liked.sum(), (~liked).sum(), f"{liked.mean():.3f} ± {1.96 * liked.sem():.3f}"
            yield row(name, f"A knob of {knob:g}", *map(str, figures), str(rated.item[liked].nunique()))
