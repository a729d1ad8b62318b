"""Spoils one night of real logs in ten ways, and runs clean nights: ``python -m benchmarks.spoilt_nights DATA WORK``.

Every night is a `run --publish` with no settings. A spoilt one must end with lists as good as the clean night's on the
events that follow, or with a refusal that names the cause. Run again on its folder, it goes on where it stopped.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.chooser.bench import Bench, KeptEngines, heading, row
from benchmarks.first_run import score
from benchmarks.first_run.logs import LOGS
from tailwise.jobs.config import load_config
from tailwise.jobs.lake import Record
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.run import run
from tailwise.pipelines.errors import InputError

DAY = pd.Timedelta(days=1)
_EARLIER_NIGHTS = 2


@dataclass(frozen=True)
class Case:
    """A log of which a share of the users is kept, and how long after the night its lists are judged."""

    name: str
    share: int
    """One user in so many."""
    judged: pd.Timedelta

    def events(self, data: Path) -> pd.DataFrame:
        rows = LOGS[self.name].read(data)
        return rows[pd.factorize(rows.user)[0] % self.share == 0].reset_index(drop=True)


CASES = [Case("u.data", 1, 21 * DAY), Case("online-retail", 1, 14 * DAY), Case("globo", 16, DAY / 2)]


def _bot(day: pd.DataFrame, users: int, events: int, items: pd.Series) -> pd.DataFrame:
    """Add new users who take these items in turn, during the day's last hour."""
    count = np.arange(users * events)
    times = day.time.max() - pd.to_timedelta(count * 3600 / len(count), "s")
    made = {"user": [f"bot{n}" for n in count // events], "item": items.to_numpy()[count % len(items)], "time": times}
    return pd.concat([day, pd.DataFrame(made)])


def _ahead(day: pd.DataFrame, rare: pd.Series, days: int) -> pd.DataFrame:
    times = day.time.max() + days * DAY + pd.to_timedelta(np.arange(120), "m")
    return pd.concat([day, pd.DataFrame({"user": day.user.iloc[-1], "item": rare.to_numpy()[:120], "time": times})])


Spoil = Callable[[pd.DataFrame, pd.Series], pd.DataFrame]
"""From a day's events and the log's rarest items to what is delivered."""
SPOILS: dict[str, Spoil] = {
    "One user's clock is 300 days ahead": partial(_ahead, days=300),
    "One user's clock is 20 days ahead": partial(_ahead, days=20),
    "The server's clock is 300 days ahead": lambda day, rare: day.assign(time=day.time + 300 * DAY),
    "A bot makes as many events as everyone": lambda day, rare: _bot(day, 1, len(day), rare[:10]),
    "Fifty bots take the same ten items": lambda day, rare: _bot(day, 50, 10, rare[:10]),
    "The day's second half is missing": lambda day, rare: day[: len(day) // 2],
    "The day comes twice, an hour apart": lambda day, rare: pd.concat([day, day.assign(time=day.time - DAY / 24)]),
    "User and item are swapped": lambda day, rare: day.assign(user=day.item, item=day.user),
    "Users' ids are respelled": lambda day, rare: day.assign(user="u-" + day.user),
    "Items' ids are respelled": lambda day, rare: day.assign(item="sku-" + day.item),
}


def night(bench: Bench, lake: str, name: str, rows: pd.DataFrame, *settings: str) -> Record:
    """Deliver some events and publish. Give the checks that failed, or the error that refused the input."""
    log = bench.log(name, pa.Table.from_pandas(rows, preserve_index=False))
    try:
        decision = dict(run(bench.context(lake, *settings), log, publishes=True))["publish"]
    except InputError as error:
        return {"refused": [str(error)]}
    return {"refused": [check["check"] for check in decision["checks"] if not check["passed"]]}


def last_night(events: pd.DataFrame) -> pd.Timestamp:
    """Find the end of the day by which nine tenths of the events have come."""
    return events.time.iloc[len(events) * 9 // 10].ceil("D")


def between(events: pd.DataFrame, start: pd.Timestamp | None, end: pd.Timestamp) -> pd.DataFrame:
    return events[(events.time < end) & (events.time >= (start or events.time.min()))]


def nights(bench: Bench, lake: str, events: pd.DataFrame, ends: list[pd.Timestamp]) -> list[Record]:
    """Publish the log up to the first end, and then each stretch up to the next."""
    found = []
    for start, end in zip([None, *ends], ends, strict=False):
        name = f"{lake}-{end:%Y-%m-%d}"
        found.append(bench.once(name, partial(night, bench, lake, name, between(events, start, end))))
    return found


def trading_days(events: pd.DataFrame, last: pd.Timestamp, count: int) -> list[pd.Timestamp]:
    """Give the ends of the last days that have any event."""
    ends = events.time.dt.floor("D").drop_duplicates() + DAY
    return list(ends[ends <= last])[-count:]


def spoilt_nights(bench: Bench, case: Case) -> None:
    events = case.events(bench.data)
    *earlier, end = trading_days(events, last_night(events), _EARLIER_NIGHTS + 1)
    day, given, lakes = between(events, earlier[-1], end), between(events, None, end), bench.work / "lakes"
    hidden = between(events, end, end + case.judged).loc[lambda rows: rows.user.isin(given.user)]
    counts = given.item.value_counts()
    rare = counts[counts >= 3].index[::-1].to_series()
    nights(bench, case.name, events, earlier)

    def tried(number: int, rows: pd.DataFrame, seed: int) -> Record:
        shutil.rmtree(lakes / (lake := f"{case.name}-{number}"), ignore_errors=True)
        shutil.copytree(lakes / case.name, lakes / lake)
        found, store = night(bench, lake, lake, rows, f"seed={seed}"), bench.context(lake).lake
        lists = store.read("recommendations", run_id=live_run(store) or "none").to_pandas()
        shutil.rmtree(lakes / lake)
        ndcg = score.ndcg(lists.rename(columns={"user_id": "user", "item_id": "item"}), hidden)
        return found | {"ndcg": ndcg.to_dict()}

    print(f"\n{case.name}: {len(day):,} events on the last day, {hidden.user.nunique():,} users judge")
    print(heading("The night", "NDCG@10 of the live lists", "Of the clean night's, 95% interval", "Refused, as"))
    deliveries = [("Clean", day, 0), *((name, spoil(day, rare), 0) for name, spoil in SPOILS.items())]
    figures: list[pd.Series] = []
    for number, (name, rows, seed) in enumerate([*deliveries, ("Clean, with another seed", day, 1)]):
        own = bench.once(f"{case.name}-{number}", partial(tried, number, rows, seed))
        figures.append(ndcg := pd.Series(own["ndcg"]))
        share = "{:.2f} ({:.2f} to {:.2f})".format(*score.ratio(ndcg, figures[0]))
        print(row(name, f"{ndcg.mean():.4f}", share, "; ".join(own["refused"])), flush=True)


def clean_nights(bench: Bench, case: Case, count: int, until: pd.Timestamp | None) -> None:
    events = case.events(bench.data)
    ends = trading_days(events, until or last_night(events), count + 1)
    found = nights(bench, f"{case.name}-clean", events, ends)[1:]
    refused = {end: own["refused"] for end, own in zip(ends[1:], found, strict=True) if own["refused"]}
    print(f"\n{case.name}: {len(refused)} of {len(found)} clean nights in a row were refused")
    for end, causes in refused.items():
        print(f"  {end:%Y-%m-%d}: {'; '.join(causes)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the lakes and the results")
    parser.add_argument("--spoilt", nargs="*", default=[case.name for case in CASES], help="the logs to spoil")
    parser.add_argument("--clean", nargs="*", default=["online-retail"], help="the logs whose clean nights are run")
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--until", type=pd.Timestamp, help="the date by which the clean nights end")
    parser.add_argument("--set", action="append", default=[], help="a key=value for every night")
    options = parser.parse_args()
    with KeptEngines(load_config(settings=options.set)) as engines:
        bench = Bench(options.data, options.work.absolute(), engines, options.set)
        for case in (case for case in CASES if case.name in options.spoilt):
            spoilt_nights(bench, case)
        for case in (case for case in CASES if case.name in options.clean):
            clean_nights(bench, case, options.nights, options.until)
