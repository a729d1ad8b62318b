"""Runs the pipeline on real clusters and in S3, and checks that it gives the tables of an embedded run:

    infra/offline python -m infra.local_cluster NEW_FOLDER

Needs SeaweedFS's ``weed`` on the PATH or in WEED, and the jars for S3 in the cache (`make test-slow` fetches them).
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from infra.servers import BIN, RAY, RAY_JOBS, SPARK, Servers
from infra.tables import differing_tables
from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.engines.java import delta_jars, find_java
from tailwise.jobs.lake import Lake
from tailwise.pipelines.storage import listing, place, write_whole

LAKE, LOG, PAIRS = "s3://shop/lake", "s3://shop/log", "s3://shop/pairs.csv"
SETTINGS = ["model.width=16", "train.epochs=3", "train.workers=2", "recommend.similar=3", "spark.memory=1g"]
SETTINGS += ["ray.cpus=2", "clean.history_hours=0", "spark.conf.spark.ui.enabled=false"]
SETTINGS += ["gate.popular_loss=null"]  # three epochs do not reach the bestsellers
CLUSTERS = [f"--set=spark.master={SPARK}", f"--set=ray.address={RAY}"]
SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")


def call(title: str, program: list[str], *arguments: str) -> None:
    started = time.monotonic()
    with Path("output.log").open("a") as log:
        code = subprocess.call([*program, *arguments, *(f"--set={s}" for s in SETTINGS)], stdout=log, stderr=log)
    print(f"{title}: {arguments[0]}, {time.monotonic() - started:.0f} s", flush=True)
    if code:
        raise SystemExit(f"it exited with {code}: see {Path('output.log').resolve()}")


def write_logs() -> None:
    rng = np.random.default_rng(0)
    for day in range(2):
        rows = (
            f"u{rng.integers(100)},i{int(80 * rng.random() ** 2)},{1_700_000_000 + 86_400 * day + n}\n"
            for n in range(900)
        )
        text = ("user,item,time\n" + "".join(rows) + "broken\n").encode()
        for folder in (Path("log"), place(LOG)):
            write_whole(folder / f"day {day}.csv", text)
    for file in (Path("pairs.csv"), place(PAIRS)):
        write_whole(file, b"user,item\nu1,i3\nu1,i70\nstranger,i3\nu2,unknown\n")


def run_everything(jars: list[Path]) -> None:
    tailwise = [str(BIN / "tailwise")]
    spark_submit = [str(BIN / "spark-submit"), "--master", SPARK, "--jars", ",".join(map(str, jars))]
    spark_submit += ["--driver-class-path", os.pathsep.join(map(str, jars)), str(Path(__file__).with_name("submit.py"))]
    ray_submit = [str(BIN / "ray"), "job", "submit", f"--address={RAY_JOBS}", "--", *tailwise]
    call("clusters", tailwise, "doctor", f"--lake={LAKE}", *CLUSTERS)
    for title, lake, log, pairs, engines, by_spark, by_ray in (
        ("clusters", LAKE, LOG, PAIRS, CLUSTERS, spark_submit, ray_submit),
        ("embedded", "lake", "log", "pairs.csv", [], tailwise, tailwise),
    ):
        at = f"--lake={lake}"
        call(f"{title}, the first day", by_spark, "ingest", f"{log}/day 0.csv", at)
        call(title, tailwise, "run", log, at, "--publish", *engines)
        call(f"{title}, longer lists", by_ray, "recommend", at, "--set=recommend.k=12")
        call(f"{title}, given pairs", tailwise, "recommend", f"--candidates={pairs}", at, *engines)
        call(title, tailwise, "clean", at)


def leaks(folders: list[Path]) -> list[str]:
    secrets = [os.environ[name].encode() for name in SECRETS]
    files = [file for folder in folders for file in listing(folder)]
    return [str(file) for file in files if any(map(file.read_bytes().__contains__, secrets))]


def main(folder: Path) -> None:
    jars, driver = delta_jars(find_java(), SparkSettings(), s3=True), folder / "driver"
    (driver / "logs").mkdir(parents=True)
    os.chdir(driver)
    with (
        tempfile.TemporaryDirectory(prefix="ray-") as scratch,
        Servers(folder / "servers", hidden=[driver, jars[0].parent]) as servers,
    ):
        os.environ.update(TMPDIR=str(driver), TAILWISE_LOGS=str(driver / "logs"))
        servers.s3("shop")
        servers.spark()
        servers.ray(scratch)
        write_logs()
        run_everything(jars)
        embedded, clustered = Lake.at("lake"), Lake.at(LAKE)
        if different := differing_tables(embedded, clustered):
            raise SystemExit(f"these tables differ: {', '.join(different)}")
        (run,) = clustered.records("runs")
        if (
            len({(lake.model(run["run_id"]) / "weights.safetensors").read_bytes() for lake in (embedded, clustered)})
            > 1
        ):
            raise SystemExit("the weights differ")
        outputs = [*(folder / "servers").glob("worker-*/app-*"), *Path(scratch).glob("ray/session_2*/logs")]
        if found := leaks([driver, clustered.root, *outputs]):
            raise SystemExit(f"a credential stands in {', '.join(found)}")
    print("The clusters gave the embedded run's tables and weights, and no credential was written.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
