"""Matrix factorisation on two workers that share out its users, and a second night that only replays the first."""

import pytest
from safetensors.torch import load_file

from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.run import run
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.models.model import USER_TABLE
from tailwise.recmodels.models.store import load_users
from tests.jobs import arrivals, shop

pytestmark = pytest.mark.slow
SETTINGS = [
    *("model.backbone=mf", "model.method=none", "model.width=16", "train.learning_rate=0.03", "train.epochs=8"),
    *("train.workers=2", "train.updates=rows", "shards.events=1000", "train.warm_start=true", "train.replay=0"),
]


def test_a_night_with_no_replay_moves_only_the_users_who_were_active(context_of, tmp_path):
    context, rows, nights, tables = context_of(tmp_path / "lake", *SETTINGS), arrivals.events(), [], []
    cut = next(at for at, row in enumerate(rows) if row[2] >= shop.START + 95 * shop.DAY)
    for name, own in (("first", rows[:cut]), ("second", rows[cut:])):
        shop.write(tmp_path / "log" / f"{name}.csv", own)
        nights.append(dict(run(context, str(tmp_path / "log"))))
        folder = context.lake.model(nights[-1]["train"]["run_id"]) / "final"
        table = load_file(folder / "weights.safetensors")[USER_TABLE]
        tables.append({user["user_id"]: table[user["user_index"]] for user in load_users(folder).to_pylist()})
    assert nights[1]["popularity"]["extends"] == nights[0]["popularity"]["dataset_id"]
    moved = {user for user, row in tables[0].items() if not row.equal(tables[1][user])}
    active = {row[0] for row in rows if row[2] >= rows[cut - 1][2]}
    assert moved == active & set(tables[0])
    first, second = (figure(night["evaluate"], "test", "full", "none", "ndcg", 10) for night in nights)
    assert second > 0.5 * first > 0
    with pytest.raises(InputError, match="needs the time split"):
        dict(run(context.changed("split.kind=leave_one_out"), None))
