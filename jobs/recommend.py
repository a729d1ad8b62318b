"""The recommend job: a top list for every user of a run's dataset, in the log's own ids."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs import ids, runs
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.workers.inputs import RunInputs


def recommend(context: Context, run_id: str | None = None) -> Record:
    run = runs.trained(context, run_id)
    settings = ids.chosen(context.config, "recommend", "exclude_seen")
    counts = context.once("recommend", run.run_id, settings, lambda: _recommend(context, run))
    return {"run_id": run.run_id, "table": context.lake.path("recommendations")} | counts


def _recommend(context: Context, run: RunInputs) -> Record:
    counts = {"users": 0, "rows": 0}
    with context.terminal.bar("recommend", run.shards) as advance:
        context.engines.start_ray()
        from tailwise.jobs.engines.tasks import map_shards
        from tailwise.jobs.workers.scoring import recommend_shard

        def lists() -> Iterator[pa.Table]:
            for done, pieces in enumerate(map_shards(recommend_shard, run), start=1):
                for piece in pieces:
                    counts["users"] += pc.count_distinct(piece["user_id"]).as_py()
                    counts["rows"] += len(piece)
                    yield piece
                advance(done, "")

        context.lake.replace("recommendations", lists(), run_id=run.run_id)
    return counts
