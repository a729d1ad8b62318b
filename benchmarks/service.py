"""`tailwise serve` under load, with 100,000 items: ``python -m benchmarks.service WORK``.

Requests leave on a fixed schedule whether or not earlier ones were answered, and each is timed from when it was due.
"""

import argparse
import asyncio
import gc
import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl

import tailwise
from benchmarks.catalogue.lakes import TAILWISE
from benchmarks.chooser.bench import heading, row

ITEMS, NEW_ITEMS, USERS, EACH, RATE = 99_000, 1000, 10_000, 30, 200
_MODEL = {
    "model": {"backbone": "sasrec", "method": "penalty", "fixed_knob": 0.3, "loss": "sampled_softmax", "width": 64}
}
_MODEL |= {"train.epochs": 1, "evaluate.user_share": 0.1, "train.catalogue": "all"}
_RULES = {"rules": {"available": "in_stock", "most_per": {"brand": 2}}}


def build(work: Path) -> tuple[pl.DataFrame, list[str]]:
    """Make the log and two runs, unless they are there. Returns the events and the runs' ids."""
    rng, numbers = np.random.default_rng(0), np.arange(ITEMS + NEW_ITEMS)
    items = rng.permutation(np.append(np.arange(ITEMS), (ITEMS * rng.random(USERS * EACH - ITEMS) ** 4).astype(int)))
    events = pl.DataFrame({"user": np.arange(USERS).repeat(EACH), "item": items})
    if not (work / "runs.json").exists():
        titles = [" ".join(f"w{word}" for word in words) for words in rng.integers(5000, size=(len(numbers), 5))]
        catalogue = pl.DataFrame(
            {"sku": numbers, "title": titles, "brand": numbers % 500, "in_stock": numbers % 20 > 0}
        )
        lake = tailwise.open(work / "lake", _MODEL | _RULES | {"items.kinds.brand": "category"})
        runs = [lake.run(events, items=catalogue)["train"]["run_id"]]
        runs.append(lake.with_settings({"model.fixed_knob": 0.5}).run()["train"]["run_id"])
        for run in runs:
            lake.publish(run, force=True)
        (work / "runs.json").write_text(json.dumps(runs))
    return events, json.loads((work / "runs.json").read_text())


async def load(port: int, bodies: list[dict]) -> list[tuple[float, dict | None]]:
    """Give each request's seconds and its answer, or None for a failure."""
    idle, started = [], time.perf_counter()

    async def ask(body: bytes, due: float) -> tuple[float, dict | None]:
        try:
            reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            head = (
                b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n"
                b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            )
            writer.write(head % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        except (OSError, asyncio.IncompleteReadError):
            return time.perf_counter() - due, None
        idle.append((reader, writer))
        if len(idle) > 8:  # the server closes those that stay idle
            idle.pop(0)[1].close()
        idle.insert(0, idle.pop())
        return time.perf_counter() - due, json.loads(answer) if b" 200 " in head[:15] else None

    tasks = []
    for number, body in enumerate(bodies):
        await asyncio.sleep((due := started + number / RATE) - time.perf_counter())
        tasks.append(asyncio.create_task(ask(json.dumps(body).encode(), due)))
    return await asyncio.gather(*tasks)


def main(work: Path, seconds: int) -> None:
    events, runs = build(work)
    lake, folder = tailwise.open(work / "lake"), str(work / "lake")
    tables = {
        run: dict(pl.DataFrame(lake.recommendations(run)).group_by("user_id").agg("item_id").iter_rows())
        for run in runs
    }
    histories = dict(events.group_by("user").agg("item").iter_rows())
    users = np.random.default_rng(1).integers(USERS, size=RATE * seconds).tolist()
    by_id, by_history = [{"user_id": user} for user in users], [{"history": histories[user]} for user in users]
    mixed = [pair[number % 2] for number, pair in enumerate(zip(by_id, by_history, strict=True))]
    gc.disable()  # a full collection here takes a third of a second, which would count as the service's
    print(heading("Requests", "Median, ms", "p99, ms", "Failed", "Unlike the table", "Runs that answered"))
    with subprocess.Popen(
        [TAILWISE, "serve", "--lake", folder, "--set=serve.port=0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
            asyncio.run(load(port, mixed[:RATE]))
            for name, bodies in (
                ("By id", by_id),
                ("By history", by_history),
                ("Half of each, during a publish", mixed),
            ):
                other = next(run for run in runs if run != lake.default_run())
                command = [TAILWISE, "publish", "--lake", folder, "--run", other, "--force"]
                publishing = subprocess.Popen(command, stdout=subprocess.DEVNULL) if bodies is mixed else None
                times, answers = zip(*asyncio.run(load(port, bodies)), strict=True)
                assert publishing is None or publishing.wait() == 0
                good = [(str(user), answer) for user, answer in zip(users, answers, strict=True) if answer]
                unlike = sum(
                    [each["item_id"] for each in own["items"]] != tables[own["run_id"]][user] for user, own in good
                )
                median, p99 = (f"{1000 * each:.1f}" for each in np.quantile(times, [0.5, 0.99]))
                print(
                    row(name, median, p99, len(users) - len(good), unlike, len({own["run_id"] for _, own in good})),
                    flush=True,
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the lake")
    parser.add_argument("--seconds", type=int, default=30, help="of each kind of load")
    options = parser.parse_args()
    main(options.work, options.seconds)
