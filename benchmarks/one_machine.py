"""DuckDB doing the Spark jobs' work, as the limit on one machine: ``python -m benchmarks.one_machine EVENTS FOLDER``.

It writes the same tables from the log of ``benchmarks.scale``, as plain Parquet. It trusts the log's types and ids.
"""

import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.chooser.bench import heading, row
from benchmarks.scale import simulated
from benchmarks.workloads import THREADS, seconds

_INDICES = """
    COPY (SELECT {0}_id, row_number() OVER (ORDER BY min(position)) - 1 AS {0}_index FROM 'events.parquet' GROUP BY 1)
    TO '{0}s.parquet';
"""
JOBS = {
    "ingest": f"""
        CREATE TABLE repeated AS SELECT hash(user_id, item_id, event_time, label) AS hash, min(position) AS first
        FROM numbered GROUP BY 1 HAVING count(*) > 1;
        COPY (
            SELECT numbered.* FROM numbered LEFT JOIN repeated ON hash = hash(user_id, item_id, event_time, label)
            WHERE first IS NULL OR first = position
        ) TO 'events.parquet';
        {_INDICES.format("user")} {_INDICES.format("item")}
        COPY (SELECT event_time::DATE AS day, item_id, count(*) FROM 'events.parquet' GROUP BY ALL ORDER BY day)
        TO 'daily.parquet';
    """,
    "popularity": """
        SET VARIABLE cuts = (SELECT quantile_disc(event_time, [0.8, 0.9]) FROM 'events.parquet');
        CREATE VIEW split AS
        SELECT *,
            (event_time >= getvariable('cuts')[1])::TINYINT + (event_time >= getvariable('cuts')[2])::TINYINT AS part
        FROM 'events.parquet' WHERE label;
        CREATE TABLE sizes AS SELECT count(DISTINCT hash(user_id)), count(DISTINCT hash(user_id, item_id)) FROM split;
        COPY (
            SELECT item_id, count_if(part = 0) AS count, count_if(part = 1), count_if(part = 2) FROM split GROUP BY 1
        ) TO 'counts.parquet';
    """,
    "propensities": """
        COPY (SELECT item_id, sqrt(greatest(count, 1) / max(count) OVER ()) AS positive FROM 'counts.parquet')
        TO 'propensities.parquet';
    """,
    # Lists cannot spill to disk, so users are first dealt to folders.
    "shards": """
        COPY (
            SELECT user_id, item_index::INT AS item, part, event_time, position, hash(user_id) % 16 AS shard
            FROM split JOIN 'items.parquet' USING (item_id)
        ) TO 'dealt' (FORMAT parquet, PARTITION_BY shard);
    """
    + "".join(
        f"""
        COPY (
            SELECT user_id, user_index, [e.item FOR e IN steps] AS items, [e.part FOR e IN steps] AS parts,
                [e.event_time FOR e IN steps] AS times
            FROM (
                SELECT user_id, list_sort(list(struct_pack(event_time, position, item, part))) AS steps
                FROM 'dealt/shard={shard}/*.parquet' GROUP BY 1
            ) JOIN 'users.parquet' USING (user_id)
        ) TO 'sequences-{shard}.parquet';
        """
        for shard in range(16)
    ),
}


def main(events: int, folder: Path) -> None:
    log = simulated(folder / "shop", events)
    with tempfile.TemporaryDirectory(dir=folder) as work, chdir(work):
        database = duckdb.connect(config={"threads": THREADS, "memory_limit": "6GB", "preserve_insertion_order": False})
        database.read_parquet(str(log / "*.parquet"), filename=True, file_row_number=True).create_view("log")
        database.execute("""
            CREATE TABLE files AS
            SELECT filename, row_number() OVER (ORDER BY filename) << 32 AS start FROM log GROUP BY 1;
            CREATE VIEW numbered AS SELECT log.* REPLACE (label::BOOL AS label), start + file_row_number AS position
            FROM log JOIN files USING (filename);
        """)
        times = {job: seconds(partial(database.execute, statements)) for job, statements in JOBS.items()}
    print(heading("Job", "Seconds"))
    for job, took in (times | {"All": sum(times.values())}).items():
        print(row(job, f"{took:.0f}"))


if __name__ == "__main__":
    main(int(float(sys.argv[1])), Path(sys.argv[2]).resolve())
