"""An S3 server, a Spark cluster and a Ray cluster, as processes of one machine that has only loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil
import pyspark
import s3fs
from filelock import FileLock

BIN = Path(sys.executable).parent
SPARK, RAY, RAY_JOBS = "spark://127.0.0.1:7077", "127.0.0.1:6379", "http://127.0.0.1:8265"
_HIDE = 'until [ "$1" = -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'
# The variable that keeps Ray on loopback also makes its command take Linux for a system with no second nodes.
_RAY_NODE = (
    "import types; from ray.scripts import scripts as s; "
    "s.ray_constants = types.SimpleNamespace(**vars(s.ray_constants) | {'ENABLE_RAY_CLUSTER': True}); s.main()"
)


class Servers(ExitStack):
    """To every server, the ``hidden`` folders are empty."""

    def __init__(self, folder: Path, hidden: list[Path]) -> None:
        super().__init__()
        if [name for name, stats in psutil.net_if_stats().items() if stats.isup] != ["lo"]:
            raise SystemExit("run this through infra/offline, so that no server can be reached or reach out")
        self._folder, self._hidden = folder, hidden

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True)
        return self

    def s3(self, bucket: str) -> None:
        """Waits for any other to end: SeaweedFS's parts meet at fixed sockets in /tmp, which all namespaces share."""
        self.enter_context(FileLock("/tmp/tailwise-seaweedfs.lock"))
        key, secret = secrets.token_hex(10), secrets.token_hex(20)
        os.environ.update(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret, AWS_REGION="us-east-1")
        os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:8333", AWS_EC2_METADATA_DISABLED="true")
        user = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
        keys = self._folder / "keys.json"
        keys.write_text(json.dumps({"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]}))
        options = (
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=100"
        )
        options += f" -dir=. -s3 -s3.port.iceberg=0 -s3.config=../{keys.name}"
        self._start("s3", [os.environ.get("WEED", "weed"), "server", *options.split()], 8333)
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir(bucket)

    def spark(self) -> None:
        os.environ.update(SPARK_HOME=pyspark.__path__[0], SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable)
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
        start, kind = str(BIN / "spark-class"), "org.apache.spark.deploy"
        self._start("master", [start, f"{kind}.master.Master", "--host", "127.0.0.1", "--webui-port", "0"], 7077)
        for port in (7078, 7079):
            options = f"--host 127.0.0.1 --port {port} --webui-port 0 --cores 1 --memory 2g --work-dir . {SPARK}"
            self._start(f"worker-{port}", [start, f"{kind}.worker.Worker", *options.split()], port)

    def ray(self, scratch: str) -> None:
        """``scratch`` must be a short path, as it holds sockets."""
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo", RAY_worker_niceness="0")
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_TMPDIR=scratch)
        start = ["start", "--block", "--num-cpus=1", "--object-store-memory=200000000"]
        first = ["--head", "--node-manager-port=6380", "--max-worker-port=10999"]
        self._start("head", [str(BIN / "ray"), *start, *first], 6380, scratch)
        second = ["--node-manager-port=6381", "--min-worker-port=11000", "--dashboard-agent-listen-port=52366"]
        self._start("node", [sys.executable, "-c", _RAY_NODE, *start, f"--address={RAY}", *second], 6381, scratch)

    def _start(self, name: str, command: list[str], port: int, scratch: str | None = None) -> None:
        home = self._folder / name
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses where it runs
        hiding = ["unshare", "--mount", "sh", "-ec", _HIDE, "hide", *map(str, self._hidden), "--"]
        own = os.environ | {"HOME": str(home), "TMPDIR": scratch or str(home), "SPARK_LOCAL_DIRS": str(home)}
        with (home / "output.log").open("w") as log:
            process = psutil.Popen([*hiding, *command], cwd=home, env=own, stdout=log, stderr=log)
        self.callback(_end, process)
        deadline = time.monotonic() + 180
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
                return
            time.sleep(0.5)
        raise SystemExit(f"{name} did not start: see {home / 'output.log'}")


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        for each in (*psutil.Process(process.pid).children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()
