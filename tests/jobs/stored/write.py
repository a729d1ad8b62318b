"""Wrote the archives beside it: lakes and saved models as users have them, with the answers that they gave.

It must be run with the code of commit 129d5fe, as ``python write.py /tmp/shop [CASE ...]``. It is kept to show what the
archives hold. Never make them anew: every release must open these very files.
"""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

import tailwise

HERE = Path(__file__).resolve().parent
HISTORIES = {"one": ["i3"], "some": ["i7", "i11", "i15", "i2"], "new": ["i5", "n1", "unknown"], "none": ["unknown"]}
USERS, ITEMS = ["u0", "u1", "u17", "u42", "stranger"], ["i0", "i5", "i33", "n1"]
LISTS = {"recommend.similar": 3, "shards.at_least": 2}
NEURAL = {"model.width": 8, "train.epochs": 8, "train.learning_rate": 0.02, "train.batch_size": 32}
DCR = {"model.backbone": "sasrec", "model.method": "dcr", "model.max_len": 10, "model.user_width": 4}
DCR |= {f"model.dcr.{part}_hidden": 8 for part in ("interest", "popularity", "attention")} | {"model.fixed_knob": 2}
ALS = {"model.backbone": "als", "model.als.factors": 8, "model.als.ridge": 3}
ALS |= {"rules": {"available": "stock", "most_per": {"brand": 3}}}
ALS |= {"recommend": {"floors": {"new": 0.05}, "caps": {"brand": 0.25}, "min_exposure": 1, "max_exposure": 60}}
INDEX = {"model.backbone": "mf", "model.method": "penalty", "model.width": 2, "model.fixed_knob": 0.1}
INDEX |= {"train.epochs": 1, "shards.at_least": 1, "evaluate.ks": 10}
INDEX |= {"recommend": {"k": 3, "exact_up_to": 0, "explore": 0.1, "recall": 0.5}}
SETTINGS = {"default": {}, "dcr": LISTS | NEURAL | DCR, "catalogue": LISTS | ALS, "rerank": {}, "index": INDEX}


def shop(users=120, items=80, events=1800, seed=0):
    """A user takes the item that follows their last one, or else a popular one of their own kind."""
    rng, taken, rows = np.random.default_rng(seed), {}, []
    while len(rows) < events:
        own = taken.setdefault(user := int(rng.integers(users)), [])
        item = int(items // 4 * rng.random() ** 4) * 4 + user % 4
        if own and rng.random() < 0.2:
            item = (own[-1] + 13) % items
        if item not in own:
            own.append(item)
            rows.append((f"u{user}", f"i{item}", 1_700_006_400 + 900 * len(rows)))
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def wide_shop():
    """About the fewest items and users for which an index is built."""
    rows = [(f"u{n // 42}", f"i{n}") for n in range(8400)]
    rows += [(f"u{user}", f"i{(user * 43 + 99 * n) % 8400}") for n in (1, 2) for user in range(200)]
    return pd.DataFrame(rows, columns=["user", "item"])


def catalogue():
    ids = [f"i{n}" for n in range(80)] + [f"n{n}" for n in range(6)]
    kinds = ["red mug", "blue lamp", "green chair", "white towel"]
    rows = [(each, f"{kinds[n % 4]} no {n}", f"b{n % 5}", int(n % 9 != 4)) for n, each in enumerate(ids)]
    return pd.DataFrame(rows, columns=["item", "title", "brand", "stock"])


def scores(log):
    """Another system's, which knows each user's kind and leans to bestsellers. It also scores an item with no event."""
    rng, counts = np.random.default_rng(1), log.item.value_counts()
    rows = [
        (f"u{user}", f"i{item}", np.log1p(counts.get(f"i{item}", 0)) + (item % 4 == user % 4) + rng.normal(0, 0.3))
        for user in range(115)
        for item in range(81)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "score"]).sort_values("score").groupby("user").tail(40)


def written(frame, file):
    frame.to_csv(file, index=False)
    return file


def make(case, folder):
    """Write the case's lake, and give its model."""
    log, settings = wide_shop() if case == "index" else shop(), SETTINGS[case]
    lake = tailwise.open(folder / "lake", settings)
    if case == "rerank":
        frames = {"log": log[:1350], "scores": scores(log[:1350]), "later": log[1350:]}
        files = [written(frame, folder / f"{name}.csv") for name, frame in frames.items()]
        lake.with_settings({"compare.budget": 0.1}).rerank(*files[:2], later=files[2], publish=True)
        return tailwise.rerank(frames["log"], frames["scores"], {"compare.budget": 0.1}, later=frames["later"])
    file, items = written(log, folder / "log.csv"), catalogue() if case == "catalogue" else None
    if case == "dcr":  # an earlier release, and a comparison
        tailwise.open(folder / "lake", LISTS | {"model.backbone": "itemknn"}).run(file, publish=True)
        lake.with_settings({"compare.methods": ["dcr"], "compare.seeds": 1}).compare()
    results = lake.run(file, items=None if items is None else written(items, folder / "items.csv"))
    assert lake.publish(force=case in ("dcr", "index"))["status"] == "current"
    if case == "catalogue":
        lake.block(["i1"])
    if case == "index":
        assert "probes" in results["recommend"]["search"], results["recommend"]
        return None
    model = tailwise.fit(log, settings, items=items)
    if case == "default":
        for chosen in results["auto"]["settings"]["model"], model.settings["model"]:
            assert chosen["backbone"] in ("sasrec", "hstu"), chosen
            assert chosen["blend"].keys() & {"als", "ease", "itemknn"}, chosen
            assert (chosen["reranker"], chosen["fixed_knob"] > 0) == ("penalty", True), chosen
    return model


def rows(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def lake_answers(folder):
    lake = tailwise.open(folder)
    run, model, events = lake.default_run(), lake.recommender(), lake.table("events").to_pandas()
    histories = events.sort_values(["event_time", "position"]).groupby("user_id").item_id.agg(list)
    tables = [name for name in ("recommendations", "fallback", "similar_items") if (folder / name).exists()]
    return {
        "run_id": run,
        "tables": {name: lake.table(name, run_id=run).drop_columns("run_id").to_pylist() for name in tables},
        "metrics": lake.table("metrics", run_id=run).drop_columns("run_id").to_pylist(),
        "users": {user: model.recommend(histories.get(user, []), user_id=user) for user in USERS},
        "histories": {name: model.recommend(history) for name, history in HISTORIES.items()},
        "similar": {item: model.similar(item, k=5) for item in ITEMS if folder.parent.name != "rerank"},
        "scores": model.score(HISTORIES["some"], ITEMS, user_id="u17"),
    }


def model_answers(model):
    return {
        "all": rows(model.recommend_all()),
        "wider": rows(model.recommend(USERS, k=5, knob=model.knob / 2, exclude_seen=False, block=["i0"])),
        "users": rows(model.recommend(USERS)),
        "histories": rows(model.recommend_histories(HISTORIES)),
        "similar": [] if model.settings["model"]["backbone"] == "given" else rows(model.similar(ITEMS, k=5)),
        "metrics": rows(model.metrics),
        "tradeoff": rows(model.tradeoff),
    } | {name: getattr(model, name) for name in ("knob", "settings", "verdict", "warnings")}


def unowned(member):
    member.uname = member.gname = ""
    return member


def main(work, *cases):
    for case in cases or SETTINGS:
        (folder := Path(work) / case).mkdir(parents=True)
        model, answers = make(case, folder), {"settings": SETTINGS[case]}
        answers["lake"] = lake_answers(folder / "lake")
        if model is not None:
            model.save(folder / "model")
            answers["model"] = model_answers(tailwise.load(folder / "model"))
        (folder / "answers.json").write_text(json.dumps(answers))
        with tarfile.open(HERE / f"{case}.tar.xz", "x:xz") as archive:
            for name in ["lake", "answers.json"] + ["model"] * (model is not None):
                archive.add(folder / name, name, filter=unowned)


if __name__ == "__main__":
    main(*sys.argv[1:])
