"""A small shop's log, a file per day, and a model that learns it in a moment."""

import numpy as np

START, DAY = 1_700_006_400, 86_400  # 2023-11-15
SMALL = ["model.backbone=mf", "model.width=8", "train.epochs=12", "train.learning_rate=0.01", "shards.at_least=2"]
SMALL += ["train.batch_size=32", "train.select.weighting=none"]
ODD = ['it\'s "x", OR 1=1 --', "../../up", "<script>alert(1)</script>", "=SUM(A1)"]


def name(kind, number):
    return ODD[number] if number < len(ODD) else f"{kind}{number}"


def rows(day, events=300):
    """Each user likes one item in four. Every day brings new users and items."""
    rng = np.random.default_rng(day)
    users = rng.integers(60 + 5 * day, size=events)
    items = ((20 + day) * rng.random(events) ** 1.5).astype(int) * 4 + users % 4
    pairs = zip(users.tolist(), items.tolist(), strict=True)
    return [(name("u", user), name("i", item), START + day * DAY + n) for n, (user, item) in enumerate(pairs)]


def write(file, rows, header=("user", "item", "time")):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        "".join(",".join('"' + str(c).replace('"', '""') + '"' for c in row) + "\n" for row in [header, *rows])
    )
    return str(file)


def listed(lake, table, run_id, owner="user_id", item="item_id"):
    found = {}
    for row in sorted(lake.records(table, run_id=run_id), key=lambda row: row["rank"]):
        found.setdefault(row.get(owner), []).append(row[item])
    return found
