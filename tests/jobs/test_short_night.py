"""Two short nights with all that is done to a release: refit, publish, export, rollback, forget and clean."""

import pytest

from tailwise.jobs.lake.catalogue import TABLES
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import roll_back
from tailwise.jobs.operations.status import status
from tailwise.jobs.run import run
from tailwise.jobs.serving.export import export
from tailwise.recmodels.recommender import Recommender
from tests.jobs import shop

LENIENT = ["gate.bias_rise=null", "gate.accuracy_loss=null", "gate.popular_loss=null", "clean.history_hours=0"]


@pytest.mark.slow
def test_a_refit_is_published_exported_rolled_back_and_cleaned_of_a_forgotten_user(context_of, tmp_path):
    context = context_of(tmp_path / "lake", *shop.SMALL, *LENIENT, "train.epochs=3")
    lake, rows = context.lake, shop.rows(0, 600)
    first = dict(run(context, shop.write(tmp_path / "log.csv", rows), publishes=True))["publish"]["current"]
    second = dict(run(context.changed("train.refit=true", "seed=1"), None, publishes=True))
    assert live_run(lake) == second["refit"]["run_id"] != first
    assert Recommender(lake.model(live_run(lake))).stored.model.popularity.count.sum() == len(rows)

    assert export(context, tmp_path / "onnx")["run_id"] == second["refit"]["run_id"]
    assert (tmp_path / "onnx" / "model.onnx").stat().st_size > 0
    assert roll_back(context)["run_id"] == live_run(lake) == first

    user = rows[0][0]
    assert user in shop.listed(lake, "recommendations", first)
    assert forget(context, [user])["rows"]["events"] == sum(row[0] == user for row in rows)
    assert user not in shop.listed(lake, "recommendations", first)
    assert Recommender(lake.model(live_run(lake))).user_rows([user])[0] == -1

    cleaned = clean(context.changed("clean.keep_runs=0"))
    checksums = list(lake.root.rglob(".*.parquet.crc"))
    assert checksums
    assert all(file.with_name(file.stem[1:]).exists() for file in checksums)
    assert [folder.name for folder in (lake.root / "recommendations").glob("run_id=*")] == [f"run_id={first}"]
    versions = [lake.version(name) for name in TABLES]
    clean(context)
    assert [lake.version(name) for name in TABLES] == versions
    assert set(cleaned["removed_runs"]) == {second["train"]["run_id"], second["refit"]["run_id"]}
    assert [row["run_id"] for row in status(lake)["runs"]] == [first]
    assert len(Recommender(lake.model(live_run(lake))).recommend([rows[0][1]])) == 10
