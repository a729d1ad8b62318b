"""Finding the likeliest users for some items, into the table ``audiences``."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.jobs.context import Context
from tailwise.jobs.lake.list_settings import written_settings
from tailwise.jobs.serving.asking import by_config
from tailwise.jobs.serving.lists import inputs_of
from tailwise.jobs.serving.policies import request_of
from tailwise.jobs.training.refit import served
from tailwise.jobs.training.resolving import resolve_config
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ragged import spans


class AudiencesResult(TypedDict):
    """How many users were found for how many items, and where they are."""

    run_id: str
    table: str
    items: int
    rows: int


def find_audiences(context: Context, item_ids: Sequence[str], k: int, run_id: str | None = None) -> AudiencesResult:
    """Find ``k`` users for each item, under the rules of the run's lists, in place of the run's earlier rows."""
    from tailwise.jobs.serving.parts import lake_users
    from tailwise.jobs.serving.worker import audience_rows
    from tailwise.recmodels.audiences import MOST_ITEMS

    if not 0 < len(named := sorted(set(item_ids))) <= MOST_ITEMS or k < 1:
        raise InputError(f"name 1 to {MOST_ITEMS:,} items, and ask for at least one user for each")
    context = resolve_config(context, run_id)
    run_id = served(context, run_id)
    context, data, policy = inputs_of(context, written_settings(context.lake, run_id) or by_config(context, run_id))
    found: list[pa.Table] = []
    with (
        context.terminal.bar("audiences"),
        lake_users(context, data, run_id, policy, request_of(context.config, 0)) as users,
    ):
        for rows in users.each_shard(audience_rows, named, k):
            found = [_best(pa.concat_tables([*found, rows]), k)]
    context.lake.replace("audiences", found, run_id=run_id)
    items = len(found[0]["item_id"].unique())
    return AudiencesResult(run_id=run_id, table=context.lake.path("audiences"), items=items, rows=len(found[0]))


def _best(rows: pa.Table, k: int) -> pa.Table:
    rows = rows.sort_by([("item_id", "ascending"), ("score", "descending"), ("user_id", "ascending")])
    sizes = np.asarray(pc.value_counts(rows["item_id"]).field("counts"), dtype=np.int64)
    ranks = spans(np.ones_like(sizes), sizes)
    return rows.set_column(rows.column_names.index("rank"), "rank", pa.array(ranks)).filter(ranks <= k)
