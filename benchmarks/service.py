"""`tailwise serve` under load, with 100,000 items: ``python -m benchmarks.service WORK``.

Requests leave on a fixed schedule whether or not earlier ones were answered, and each is timed from when it was due.
One supplier has a quarter of the items and all of the top sellers, and a cap of 12%.
"""

import argparse
import asyncio
import gc
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import polars as pl

import tailwise
from benchmarks.catalogue.lakes import TAILWISE
from benchmarks.chooser.bench import heading, row

ITEMS, NEW_ITEMS, USERS, EACH, RATE = 99_000, 1000, 10_000, 30, 200
_SASREC = {"backbone": "sasrec", "method": "penalty", "fixed_knob": 0.3, "loss": "sampled_softmax", "width": 64}
MODELS = {
    "default": {},
    "sasrec": {"model": _SASREC, "train.epochs": 1, "train.catalogue": "all"},
}
_SETTINGS = {"rules": {"available": "in_stock", "most_per": {"brand": 2}}, "recommend.caps": {"supplier=big": 0.12}}
_SETTINGS |= {"items.kinds.brand": "category", "evaluate.user_share": 0.1, "placements.similar.table": False}


def is_big(item: int) -> bool:
    return item % 4 == 0 or item < 200


def build(work: Path, model: str) -> tuple[pl.DataFrame, list[str]]:
    """Make the log and two runs, unless they are there. Returns the events and the runs' ids."""
    rng, numbers = np.random.default_rng(0), np.arange(ITEMS + NEW_ITEMS)
    items = rng.permutation(np.append(np.arange(ITEMS), (ITEMS * rng.random(USERS * EACH - ITEMS) ** 4).astype(int)))
    times = int(time.time()) - rng.integers(30 * 86_400, size=len(items))
    events = pl.DataFrame({"user": np.arange(USERS).repeat(EACH), "item": items, "time": times}).sort("time")
    if not (work / "runs.json").exists():
        titles = [" ".join(f"w{word}" for word in words) for words in rng.integers(5000, size=(len(numbers), 5))]
        columns = {"sku": numbers, "title": titles, "brand": numbers % 500, "in_stock": numbers % 20 > 0}
        columns["supplier"] = ["big" if is_big(item) else "other" for item in numbers]
        lake = tailwise.open(work / "lake", MODELS[model] | _SETTINGS)
        runs = [lake.run(events, items=pl.DataFrame(columns))["train"]["run_id"]]
        runs.append(lake.with_settings({"seed": 1}).run()["train"]["run_id"])
        for run in runs:
            lake.publish(run, force=True)
        (work / "runs.json").write_text(json.dumps(runs))
    return events, json.loads((work / "runs.json").read_text())


async def load(port: int, bodies: list[dict]) -> list[tuple[float, dict | None]]:
    """Give each request's seconds and its answer, or None for a failure."""
    idle, started = [], time.perf_counter()

    async def ask(route: bytes, body: bytes, due: float) -> tuple[float, dict | None]:
        try:
            reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            head = (
                b"POST /%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            )
            writer.write(head % (route, len(body)) + body)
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
        route = b"events" if "events" in body else b"recommend"
        tasks.append(asyncio.create_task(ask(route, json.dumps(body).encode(), due)))
    return await asyncio.gather(*tasks)


def traffic(events: pl.DataFrame, seconds: int) -> dict[str, list[dict]]:
    """Give the requests of each kind of load. The last has a tenth of events and a tenth of first visits."""
    rng, histories = np.random.default_rng(1), dict(events.group_by("user").agg("item").iter_rows())
    users = rng.integers(USERS, size=RATE * seconds).tolist()
    by_id, by_history = (
        [{"user_id": user} | own(user) for user in users]
        for own in (lambda _: {}, lambda user: {"history": histories[user]})
    )
    posts = [{"events": [{"user_id": user, "item_id": int(ITEMS * rng.random() ** 4)}]} for user in users]
    return {
        "By id": by_id,
        "Half by history, during a publish": [
            pair[n % 2] for n, pair in enumerate(zip(by_id, by_history, strict=True))
        ],
        "By history, with events": [{0: posts[n], 5: {}}.get(n % 10, own) for n, own in enumerate(by_history)],
    }


def share_without_counts(lake: tailwise.Lake, bodies: list[dict]) -> float:
    """Give the supplier's share of the same lists under the stored prices alone."""
    model = lake.recommender()
    askers = [model.asker(body.get("history", [])) for body in bodies[:2000] if "events" not in body]
    return float(np.mean([is_big(int(item)) for own in model.recommend_together(askers) for item, _ in own]))


def main(work: Path, model: str, seconds: int, journal: str) -> None:
    events, runs = build(work, model)
    lake, folder, loads = tailwise.open(work / "lake"), str(work / "lake"), traffic(events, seconds)
    shutil.rmtree(work / "lake/journal", ignore_errors=True)
    unsteered = share_without_counts(lake, loads["By history, with events"])
    gc.disable()  # a full collection here takes a third of a second, which would count as the service's
    command = [TAILWISE, "serve", "--lake", folder, "--set=serve.port=0", f"--set=serve.journal={journal}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
            asyncio.run(load(port, loads["Half by history, during a publish"][:RATE]))
            for name, bodies in loads.items():
                other = next(run for run in runs if run != lake.default_run())
                command = [TAILWISE, "publish", "--lake", folder, "--run", other, "--force"]
                publishing = subprocess.Popen(command, stdout=subprocess.DEVNULL) if "publish" in name else None
                times, answers = zip(*asyncio.run(load(port, bodies)), strict=True)
                assert publishing is None or publishing.wait() == 0
                time.sleep(20 * bool(publishing))  # in which the service loads it
                listed = [is_big(int(each["item_id"])) for own in answers if own for each in own.get("items", ())]
                of_lists = [own for own, body in zip(times, bodies, strict=True) if body and "events" not in body]
                of_events = [own for own, body in zip(times, bodies, strict=True) if "events" in body]
                figures = [*np.quantile(of_lists, [0.5, 0.99]), *([np.quantile(of_events, 0.99)] if of_events else [])]
                cells = [f"{1000 * each:.1f}" for each in figures] + [""] * (not of_events)
                print(row(model, name, *cells, answers.count(None), f"{np.mean(listed):.1%}"), flush=True)
        finally:
            server.terminate()
    gc.enable()
    print(row(model, "The last, under the stored prices alone", "", "", "", "", f"{unsteered:.1%}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the lake")
    parser.add_argument("--seconds", type=int, default=30, help="of each kind of load")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--journal", default="null", help="the URL of a Redis, in place of SQLite")
    options = parser.parse_args()
    print(heading("Model", "Requests", "Median, ms", "p99, ms", "p99 of events", "Failed", "The supplier's share"))
    for name in options.models:
        main(options.work / name, name, options.seconds, options.journal)
