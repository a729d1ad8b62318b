"""Generated logs. The examples are the same on every run; TAILWISE_EXAMPLES asks for more of them."""

import csv
import gzip
import io
import json
import os
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tailwise.pipelines import splits
from tailwise.pipelines.settings import InputSettings, SplitSettings
from tests.pipelines.frames import events

seeded = settings(
    max_examples=int(os.environ.get("TAILWISE_EXAMPLES", 12)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
IDS = st.text("0017aZé码 ,;:\t\"'\\/=<.#", min_size=1, max_size=6).filter(
    lambda text: text == text.strip() and text not in InputSettings().missing_ids
)
ROWS = st.lists(
    st.tuples(IDS, IDS, st.sampled_from([1.0, 4.5]), st.integers(10**9, 17 * 10**8)), min_size=1, max_size=9
)
NAMES = st.tuples(
    *map(st.sampled_from, (["user", "User ID"], ["ITEM_ID", "sku"], ["rating", "Stars"], ["time", "createdAt"]))
)
TIMES = {
    "s": int,
    "ms": lambda time: time * 1000,
    "us": lambda time: time * 10**6,
    "float": float,
    "plain": lambda time: datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S"),
    "zoned": lambda time: datetime.fromtimestamp(time, timezone(timedelta(hours=-3.5))).isoformat(),
}


@st.composite
def text_form(draw):
    separator, end = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    quoting, title = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), draw(st.sampled_from(["", "Orders"]))
    encoding, packed = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])), draw(st.booleans())

    def write(records, file):
        rows = [list(records[0]), *(list(record.values()) for record in records)]
        if separator == ";":
            rows = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
        data = (title + end + text.getvalue()).encode(encoding)
        file.with_suffix(".csv.gz" if packed else ".csv").write_bytes(gzip.compress(data) if packed else data)

    return write, {"encoding": encoding} if encoding == "utf-16" else {}


def write_json(records, file):
    file.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, records)))


def write_parquet(records, file):
    pq.write_table(pa.Table.from_pylist(records), file.with_suffix(".parquet"))


FORMS = st.one_of(text_form(), text_form(), st.sampled_from([(write_json, {}), (write_parquet, {})]))


@seeded
@given(ROWS, FORMS, NAMES, st.sampled_from(list(TIMES)), st.permutations(range(5)), st.sets(st.integers(1, 8)))
def test_any_form_and_any_number_of_files_give_the_same_events(
    read, tmp_path_factory, rows, form, names, time, order, cuts
):
    (write, config), folder = form, tmp_path_factory.mktemp("log")
    cells = [[*zip(names, (*row[:3], TIMES[time](row[3])), strict=True), ("note", "a, b; c")] for row in rows]
    records = [dict(row[place] for place in order) for row in cells]
    for start, stop in pairwise([0, *sorted(cut for cut in cuts if cut < len(rows)), len(rows)]):
        write(records[start:stop], folder / f"part [{start}]")
    found = read(folder, **config)
    assert [row["reason"] for row in found] == [None] * len(rows)
    assert [(r["user_id"], r["item_id"], r["rating"], r["event_time"].timestamp()) for r in found] == rows


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 9)), min_size=1, max_size=40),
    st.sampled_from(sorted(splits.SPLITS)),
    st.sampled_from([0, 0.1, 0.4]),
    st.integers(0, 3),
)
def test_every_event_is_in_exactly_one_part(spark, rows, kind, share, seed):
    frame = events(spark, rows, source_name=[("train", "valid", "test")[time % 3] for *_, time in rows])
    config = SplitSettings(kind=kind, validation_share=share, test_share=share, seed=seed)
    found = splits.SPLITS[kind](frame, config).toArrow().sort_by("position").to_pylist()
    assert [(int(row["user_id"]), int(row["item_id"]), row["event_time"].timestamp()) for row in found] == rows
    assert {row["part"] for row in found} <= {0, 1, 2}
    if kind == "time":
        assert all(a["event_time"] < b["event_time"] for a in found for b in found if a["part"] < b["part"])
