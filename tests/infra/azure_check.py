"""Run inside infra/offline: two nights in Azure Storage's emulator give the tables of two on the disk."""

import os
import sys
from pathlib import Path

from infra.servers import Servers
from infra.tables import differing_tables
from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import listing, path_of, write_whole
from tests.jobs import shop
from tests.jobs.processes import Command

SETTINGS = [*shop.SMALL, "train.epochs=2", "spark.memory=1g", "clean.keep_runs=1", "clean.history_hours=0"]
SETTINGS += ["gate.accuracy_loss=null", "gate.popular_loss=null", "gate.bias_rise=null"]
ADDRESS, folder = "abfss://shop@firm.dfs.core.windows.net", Path(sys.argv[1])


def tailwise(*arguments):
    return Command(*arguments, *(f"--set={each}" for each in SETTINGS))


with Servers(folder / "servers", []) as servers:
    SETTINGS += [f"spark.conf.{key}={value}" for key, value in servers.azure("firm", "shop").items()]
    os.environ["TAILWISE_LOGS"] = str(folder / "logs")
    roots = (ADDRESS, str(folder))
    for night in (0, 1):
        rows = Path(shop.write(folder / "night.csv", shop.rows(night, 600))).read_bytes()
        for root in roots:
            write_whole(path_of(f"{root}/log/night {night}.csv"), rows)
            tailwise("run", f"{root}/log", f"--lake={root}/lake", "--publish").succeeds()
    for command in (["forget", "u9"], ["clean"]):
        for root in roots:
            tailwise(*command, f"--lake={root}/lake").succeeds()
    stored, local = (LakeStore.at(f"{root}/lake") for root in roots)
    assert differing_tables(stored, local) == []
    assert {row["source_name"] for row in stored.records("events")} == {"night 0.csv", "night 1.csv"}

    for log in ("log/night 0.csv", "lake/recommendations"):  # one file, and a Delta table
        tailwise("inspect", f"{ADDRESS}/{log}").succeeds()
    code, said = tailwise("status", f"--lake={ADDRESS.replace('shop', 'absent')}/lake").end()
    assert (code, "cannot reach" in said) == (2, True)
    key = os.environ["AZURE_STORAGE_ACCOUNT_KEY"].encode()
    assert not any(key in file.read_bytes() for each in (folder / "logs", stored.root) for file in listing(each))
