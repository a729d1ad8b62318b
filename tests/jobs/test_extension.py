"""An extended dataset has the rows of a rebuilt one."""

import numpy as np
import pytest

from tailwise.jobs.operations.forget import forget
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest

DAY, START = 86_400, 1_700_006_400


def write_day(log, day, *further, timed=True):
    """Users and items come and go. The item `dull` is rated badly on the first day, and has the lowest index."""
    rng = np.random.default_rng(day)
    rows = [("u0", "dull", 1, 0)] * (day == 0) + [
        (f"u{10 * day + rng.integers(40)}", f"i{3 * day + rng.integers(15)}", rng.integers(1, 6), day * DAY + second)
        for second in np.sort(rng.integers(1, 60, 120))
    ]
    lines = [("user", "item", "rating", "time"), *((*row[:3], START + row[3]) for row in (*rows, *further))]
    log.mkdir(exist_ok=True)
    (log / f"{day}.csv").write_text("".join(",".join(map(str, line[: 3 + timed])) + "\n" for line in lines))


def built(context):
    dataset = Dataset(context)
    found = dataset.popularity() | dataset.shards()
    tables = [
        context.lake.read(name, dataset_id=dataset.id).drop_columns("dataset_id").sort_by(key).to_pylist()
        for name, key in (("item_popularity", "item_index"), ("sequences", "user_index"))
    ]
    own = {key: found.pop(key, None) for key in ("dataset_id", "extends", "version", "basis")}
    return own, (found, tables)


def rebuilt(context):
    """A setting that changes no row gives another view, of which the lake has no dataset."""
    own, rows = built(context.changed("split.seed=7"))
    assert own["extends"] is None
    return rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("timed", "settings"),
    [
        (True, []),
        (False, []),
        (True, ["split.kind=leave_one_out", "worth.by_type.buy=2"]),
        (True, ["split.hold_out=false"]),
    ],
)
def test_new_late_and_tied_events_and_an_item_that_comes_in(context_of, tmp_path, timed, settings):
    log, context = (
        tmp_path / "log",
        context_of(tmp_path / "lake", "filter.min_rating=2", "input.rating=rating", *settings),
    )
    write_day(log, 0, ("u1", "tied", 5, 59), timed=timed)
    ingest(context, str(log))
    first, _ = built(context)
    write_day(log, 1, ("u1", "i1", 5, 59), ("u2", "late", 5, 0), ("u3", "dull", 5, DAY), timed=timed)
    ingest(context, str(log))
    own, rows = built(context)
    assert own["extends"] == first["dataset_id"]
    assert rows[1][0][0]["item_id"] == "dull"
    assert rows == rebuilt(context)


@pytest.mark.slow
def test_nights_follow_each_other_until_a_user_becomes_a_bot(context_of, tmp_path):
    log, context = tmp_path / "log", context_of(tmp_path / "lake", "filter.max_user_events=50")
    starts = []
    for day in range(5):
        write_day(log, day, *[("u1", f"i{n}", 5, day * DAY + n) for n in range(50) if day == 3])
        ingest(context, str(log))
        own, rows = built(context)
        starts.append(own["extends"] is not None)
        if day == 2:
            assert rows == rebuilt(context)
    assert starts == [False, True, True, False, False]
    assert "u1" not in {row["user_id"] for row in rows[1][1]}


@pytest.mark.slow
def test_a_forgotten_user_leads_to_a_rebuild(context_of, tmp_path):
    log, context = tmp_path / "log", context_of(tmp_path / "lake")
    write_day(log, 0)
    ingest(context, str(log))
    built(context)
    forget(context, ["u1"])
    write_day(log, 1)
    ingest(context, str(log))
    own, rows = built(context)
    assert own["extends"] is None
    assert "u1" not in {row["user_id"] for row in rows[1][1]}
