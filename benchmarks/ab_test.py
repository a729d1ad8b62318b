"""A simulated shop drives the real service through A/B tests: ``python -m benchmarks.ab_test WORK``.

The shop knows each user's chance of taking each item, and so the true gain. Tailwise gets only its commands and HTTP.
"""

import argparse
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks.catalogue.lakes import TAILWISE
from benchmarks.chooser.bench import heading, row
from tailwise.jobs.analysis.audit import arms_of, verdict_of
from tailwise.jobs.lake.arms import CHALLENGER, CURRENT, is_challenged
from tailwise.recmodels.evaluation.intervals import written

USERS, ITEMS, SPLITS = 6000, 800, 2000
_WEAKER = ["model.backbone=itemknn", "model.method=none", "model.itemknn.neighbours=3"]


class Shop:
    """Users have tastes, and some come far more often than others. Each visit sees one list, and may take from it."""

    def __init__(self) -> None:
        self.rng = rng = np.random.default_rng(0)
        odds = np.exp(rng.normal(size=(USERS, 6)) @ rng.normal(size=(6, ITEMS)) / 2 + rng.normal(-5.5, 0.7, ITEMS))
        self.chances, self.activity = odds / (1 + odds), rng.lognormal(0, 0.8, USERS)

    def browses(self, user: int, count: int) -> list[int]:
        own = self.chances[user]
        return self.rng.choice(ITEMS, count, p=own / own.sum()).tolist()

    def log(self) -> pl.DataFrame:
        rows = [(user, item) for user in range(USERS) for item in self.browses(user, 3 + int(8 * self.activity[user]))]
        times = int(time.time()) - 60 - self.rng.integers(60 * 86_400, size=len(rows))
        return pl.DataFrame(rows, ["user", "item"], orient="row").with_columns(time=times)

    def visits(self, client: httpx.Client, count: int) -> tuple[Counter, Counter]:
        """Give each visitor's events, and those that were to be expected of the lists that they got."""
        events, expected = Counter(), Counter()
        for user in self.rng.choice(USERS, count, p=self.activity / self.activity.sum()).tolist():
            answer = client.post("/recommend", json={"user_id": user}).raise_for_status().json()
            items = np.array([int(each["item_id"]) for each in answer["items"]])
            chances = self.chances[user, items] / np.log2(np.arange(len(items)) + 2)
            taken = items[self.rng.random(len(items)) < chances].tolist()
            own = [{"item_id": item, "list_id": answer["list_id"]} for item in taken]
            own += [{"item_id": item} for item in self.browses(user, self.rng.poisson(0.3))]
            client.post("/events", json={"events": [each | {"user_id": user} for each in own]}).raise_for_status()
            events[str(user)] += len(own)
            expected[str(user)] += chances.sum() + 0.3
        return events, expected


def command(work: Path, *arguments: str, settings: list[str] | tuple[str, ...] = ()) -> dict:
    line = [TAILWISE, *arguments, "--lake", str(work / "lake"), "--json", *(f"--set={each}" for each in settings)]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout)


def tested(name: str, work: Path, shop: Shop, client: httpx.Client, visits: int) -> Counter:
    """Drive the test that has just been published, and set its verdict against the truth."""
    while (health := client.get("/health").json())["behind"]:
        time.sleep(0.2)
    events, expected = shop.visits(client, visits)
    time.sleep(1)  # in which the last lists are logged
    audit = command(work, "audit")["audit"]
    arms = [
        [user for user in events if is_challenged(user, health["challenger"]["test"], 0.5) == own] for own in (0, 1)
    ]
    for arm, users in zip(audit["arms"], arms, strict=True):
        assert np.isclose(arm["figures"]["outcome:events"]["value"] * arm["users"], sum(events[user] for user in users))
    before, after = (np.mean([expected[user] for user in users]) for users in arms)
    verdict = audit["verdict"]
    print(row(name, f"{len(events):,}", f"{after / before - 1:+.1%}", written(verdict["change"]), verdict["winner"]))
    return events


def false_alarms(events: Counter) -> float:
    """Split the users of an A/A test as further tests would, and give the share of verdicts that name a winner."""
    users, totals, alarms = list(events), np.array(list(events.values()), float), 0
    spreads = [{"name": name, "gini": 0.0, "coverage": 0.0} for name in (CURRENT, CHALLENGER)]
    for test in range(100, 100 + SPLITS):
        names = [CHALLENGER if is_challenged(user, test, 0.5) else CURRENT for user in users]
        ones = np.ones(len(users))
        sums = pa.table(
            {"arm": names, "bucket": np.arange(len(users)), "users": ones, "rows": ones, "outcome0": totals}
        )
        arms = arms_of(spreads, sums, ("events",))
        alarms += verdict_of(test, arms, {"p": 1.0, "mismatch": False}, "events")["winner"] is not None
    return alarms / SPLITS


def main(work: Path, visits: int) -> None:
    work.mkdir(parents=True)
    (shop := Shop()).log().write_csv(log := work / "log.csv")
    current = command(work, "run", str(log), settings=_WEAKER)["train"]["run_id"]
    command(work, "publish", "--run", current, "--force")
    serve = [TAILWISE, "serve", "--lake", str(work / "lake"), "--set=serve.port=0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False) as client:
                print(heading("Test", "Users", "Expected of the lists", "Events per user", "Winner"))
                better = command(work, "run", settings=[*_WEAKER, "model.itemknn.neighbours=100"])["train"]["run_id"]
                command(work, "publish", "--run", better, "--force", settings=["gate.share=0.5"])
                tested("100 neighbours against 3", work, shop, client, visits)
                command(work, "publish", "--run", better, "--force")
                command(work, "publish", "--run", better, "--force", settings=["gate.share=0.5"])
                events = tested("The winner against itself", work, shop, client, visits)
        finally:
            server.terminate()
    print(f"\n{false_alarms(events):.1%} of {SPLITS:,} further splits of the second test name a winner")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder for the lake")
    parser.add_argument("--visits", type=int, default=12_000, help="in each test")
    options = parser.parse_args()
    main(options.work.absolute(), options.visits)
