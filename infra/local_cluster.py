"""Runs the pipeline on real clusters and in S3, and checks that it gives the tables of an embedded run:

    infra/offline python -m infra.local_cluster NEW_FOLDER

Needs SeaweedFS's ``weed`` on the PATH or in WEED, and the jars for S3 in the cache (`make test-slow` fetches them).
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil

from infra.machines import BRIDGE, Machine, machines
from infra.servers import BIN, RAY, RAY_JOBS, SPARK, Servers
from infra.tables import differing_tables
from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.engines.java import delta_jars, find_java
from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import listing, path_of, write_whole

LAKE, LOG, PAIRS = "s3://shop/lake", "s3://shop/log", "s3://shop/pairs.csv"
SETTINGS = ["model.backbone=sasrec", "model.method=dcr", "model.width=16", "train.epochs=6", "train.workers=2"]
SETTINGS += ["train.refit=false", "recommend.similar=3", "spark.memory=1g", "ray.cpus=2", "clean.history_hours=0"]
SETTINGS += [
    "spark.conf.spark.ui.enabled=false",
    "gate.popular_loss=null",
]  # so few epochs do not reach the bestsellers
_OF_A_MODEL = ("model.", "train.epochs", "train.refit")
STUDIES = ["train.workers=1", "train.epochs=2", "compare.methods=[dcr]", "compare.seeds=1", "tune.trials=2"]
CLUSTERS = [f"--set=spark.master={SPARK}", f"--set=ray.address={RAY}"]
SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")
SITE = {
    "spark.sql.extensions": "",
    "spark.sql.session.timeZone": "Asia/Tokyo",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "spark.sql.parquet.outputTimestampType": "INT96",
    "spark.hadoop.fs.defaultFS": "hdfs://head:8020",
    "spark.databricks.delta.properties.defaults.enableDeletionVectors": "true",
    "spark.databricks.delta.properties.defaults.columnMapping.mode": "name",
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
}
"""A site's spark-defaults.conf that disagrees with ours."""

Fault = tuple[Callable[[], object], Callable[[], object]]
"""What to wait for while a command runs, and what to do then."""


def call(
    title: str, program: list[str], *arguments: str, faults: Sequence[Fault] = (), code: int = 0, named: bool = True
) -> None:
    """Run a command, with the ``named`` model or else with the default."""
    started, options = (
        time.monotonic(),
        [f"--set={own}" for own in SETTINGS if named or not own.startswith(_OF_A_MODEL)],
    )
    with Path("output.log").open("a") as log:
        command = subprocess.Popen([*program, arguments[0], *options, *arguments[1:]], stdout=log, stderr=log)
    for moment, fault in faults:
        while command.poll() is None and not moment():
            time.sleep(0.1)
        if command.poll() == 0:
            raise SystemExit(f"{arguments[0]} ended before a fault could strike")
        if command.poll() is None:
            fault()
    if command.wait() != code:
        raise SystemExit(f"{title}: {arguments[0]} exited with {command.wait()}: see {Path('output.log').resolve()}")
    print(f"{title}: {arguments[0]}, {time.monotonic() - started:.0f} s", flush=True)


def write_logs() -> None:
    rng = np.random.default_rng(0)
    for day in range(2):
        rows = (
            f"u{rng.integers(100)},i{int(80 * rng.random() ** 2)},{1_700_000_000 + 86_400 * day + n}\n"
            for n in range(900)
        )
        text = ("user,item,time\n" + "".join(rows) + "broken\n").encode()
        for folder in (Path("log"), path_of(LOG)):
            write_whole(folder / f"day {day}.csv", text)
    for file in (Path("pairs.csv"), path_of(PAIRS)):
        write_whole(file, b"user,item\nu1,i3\nu1,i70\nstranger,i3\nu2,unknown\n")


def faults_of(servers: Servers, on: Machine) -> list[Fault]:
    """Kill an executor once the events are stored, and after the first epoch a Ray node, which another replaces."""

    def replace_node() -> None:
        servers.kill("ray-right")
        servers.ray_node("ray-spare", on)

    def executors() -> list[psutil.Process]:
        """Under dynamic allocation, either machine may have none."""
        return [each for name in ("left", "right") for each in servers.started(f"worker-{name}", "ExecutorBackend")]

    lake = LakeStore.at(LAKE)
    return [
        (lambda: len(lake.steps("ingest")) == 2 and executors(), lambda: executors()[0].kill()),
        (lambda: any(file.name == "curve.json" for file in listing(lake.checkpoints)), replace_node),
    ]


def nights(jars: list[Path], on_head: list[str], faults: list[Fault]) -> None:
    tailwise = [str(BIN / "tailwise")]
    spark_submit = [str(BIN / "spark-submit"), "--master", SPARK, "--jars", ",".join(map(str, jars))]
    spark_submit += ["--driver-class-path", os.pathsep.join(map(str, jars)), str(Path(__file__).with_name("submit.py"))]
    ray_submit = [sys.executable, str(Path(__file__).with_name("ray_submit.py"))]
    call("clusters", on_head + tailwise, "doctor", f"--lake={LAKE}", *CLUSTERS)
    for title, lake, log, pairs, engines, driver, by_spark, by_ray, own_faults in (
        ("clusters", LAKE, LOG, PAIRS, CLUSTERS, on_head + tailwise, on_head + spark_submit, ray_submit, faults),
        ("embedded", "lake", "log", "pairs.csv", [], tailwise, tailwise, tailwise, []),
    ):
        at = f"--lake={lake}"
        call(f"{title}, the first day", by_spark, "ingest", f"{log}/day 0.csv", at)
        call(title, driver, "run", log, at, "--publish", *engines, faults=own_faults)
        call(f"{title}, longer lists", by_ray, "recommend", at, "--set=recommend.k=12")
        call(f"{title}, a refusal", by_ray, "recommend", at, "--set=recommend.k=0", code=2)
        call(f"{title}, given pairs", driver, "recommend", f"--candidates={pairs}", at, *engines)
        call(title, driver, "clean", at)


def check_alike(embedded: LakeStore, clustered: LakeStore) -> None:
    if different := differing_tables(embedded, clustered):
        raise SystemExit(f"these tables differ: {', '.join(different)}")
    (run,) = clustered.records("runs")
    if len({(lake.model(run["run_id"]) / "weights.safetensors").read_bytes() for lake in (embedded, clustered)}) > 1:
        raise SystemExit("the weights differ")


def default_model(driver: list[str]) -> None:
    """Fit the default model on two workers of the cluster, to the events that the lake has."""
    options = f"--lake={LAKE}", *CLUSTERS, "--set=auto.minutes=0.02"
    call("clusters, the default model", driver, "run", *options, named=False)
    lake = LakeStore.at(LAKE)
    run = max(lake.records("runs", status="done"), key=lambda row: row["updated_at"])
    users = lake.read("recommendations", run_id=run["run_id"])["user_id"].unique()
    if json.loads(run["config"])["model"]["backbone"] != "two_stage" or len(users) < len(lake.read("users")):
        raise SystemExit("the default model gave some users no list")


def leaks(folders: list[Path]) -> list[str]:
    secrets = [os.environ[name].encode() for name in SECRETS]
    files = [file for folder in folders for file in listing(folder)]
    return [str(file) for file in files if any(map(file.read_bytes().__contains__, secrets))]


def main(folder: Path) -> None:
    jars, driver = delta_jars(find_java(), SparkSettings(), s3=True), folder / "driver"
    (driver / "logs").mkdir(parents=True)
    os.chdir(driver)
    Path("spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in SITE.items()))
    with (
        tempfile.TemporaryDirectory(prefix="ray-") as scratch,
        Servers(folder / "servers", hidden=[driver, jars[0].parent]) as servers,
    ):
        os.environ.update(TMPDIR=str(driver), TAILWISE_LOGS=str(driver / "logs"), RAY_API_SERVER_ADDRESS=RAY_JOBS)
        os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        every = machines(servers, folder / "machines", scratch)
        head, workers = every["head"], {name: every[name] for name in ("left", "right")}
        servers.s3("shop", BRIDGE)
        servers.spark(head, workers)
        servers.ray(head, scratch)
        for name, machine in workers.items():
            servers.ray_node(f"ray-{name}", machine)
        write_logs()
        on_head = [*head.at(driver), f"SPARK_CONF_DIR={driver}"]
        nights(jars, on_head, faults_of(servers, workers["right"]))
        check_alike(LakeStore.at("lake"), LakeStore.at(LAKE))
        for study in ("compare", "tune"):
            options = [*CLUSTERS, *(f"--set={setting}" for setting in STUDIES)]
            call("clusters", [*on_head, str(BIN / "tailwise")], study, f"--lake={LAKE}", *options)
        default_model([*on_head, str(BIN / "tailwise")])
        outputs = [*folder.glob("servers/worker-*/app-*"), *folder.glob("machines/*/scratch/ray/session_2*/logs")]
        if found := leaks([driver, LakeStore.at(LAKE).root, *outputs]):
            raise SystemExit(f"a credential stands in {', '.join(found)}")
    print("The clusters gave the embedded run's tables and weights, and no credential was written.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
