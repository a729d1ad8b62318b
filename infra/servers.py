"""Object stores, a Spark cluster and a Ray cluster, as processes in a network that nothing else can reach."""

import base64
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

import fsspec
import psutil
import pyspark
from filelock import FileLock

from infra.machines import ADDRESSES, Machine

BIN = Path(sys.executable).parent
_HEAD = ADDRESSES["head"]
SPARK, RAY, RAY_JOBS = f"spark://{_HEAD}:7077", f"{_HEAD}:6379", f"http://{_HEAD}:8265"
_HIDE = 'until [ "$1" = -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'


class Servers(ExitStack):
    """To every server, the ``hidden`` folders are empty."""

    def __init__(self, folder: Path, hidden: list[Path]) -> None:
        super().__init__()
        if [name for name, stats in psutil.net_if_stats().items() if stats.isup] != ["lo"]:
            raise SystemExit("run this through infra/offline, so that no server can be reached or reach out")
        self._folder, self._hidden = folder, hidden
        self._processes: dict[str, psutil.Popen] = {}

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True)
        return self

    def s3(self, bucket: str, address: str = "127.0.0.1") -> None:
        """Waits for any other to end: SeaweedFS's parts meet at fixed sockets in /tmp, which all namespaces share."""
        self.enter_context(FileLock("/tmp/tailwise-seaweedfs.lock"))
        key, secret = secrets.token_hex(10), secrets.token_hex(20)
        os.environ.update(AWS_ACCESS_KEY_ID=key, AWS_SECRET_ACCESS_KEY=secret, AWS_REGION="us-east-1")
        os.environ.update(AWS_ENDPOINT_URL=f"http://{address}:8333", AWS_EC2_METADATA_DISABLED="true")
        user = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
        keys = self._folder / "keys.json"
        keys.write_text(json.dumps({"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]}))
        options = (
            f"-ip={address} -ip.bind={address} -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=100"
        )
        options += f" -dir=. -s3 -s3.port.iceberg=0 -s3.config=../{keys.name}"
        self._start("s3", [os.environ.get("WEED", "weed"), "server", *options.split()], 8333, address)
        fsspec.filesystem("s3", skip_instance_cache=True).mkdir(bucket)

    def azure(self, account: str, container: str) -> dict[str, str]:
        """Start Azurite with TLS, point the Python clients at it, and give the properties that do so for Spark."""
        key, address = base64.b64encode(secrets.token_bytes(32)).decode(), "127.0.0.1:10000"
        certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=azurite"
        certify += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        trust = "keytool -importcert -noprompt -file cert.pem -keystore trust.jks -storetype jks -storepass public"
        for command in (certify, trust):
            subprocess.run(command.split(), cwd=self._folder, check=True, capture_output=True)
        endpoint = f"https://{address}/{account}"
        os.environ.update(
            AZURITE_ACCOUNTS=f"{account}:{key}",
            AZURE_STORAGE_ACCOUNT_NAME=account,
            AZURE_STORAGE_ACCOUNT_KEY=key,
            AZURE_STORAGE_USE_EMULATOR="true",  # or deltalake lists from a given name on, which Azurite cannot
            AZURITE_BLOB_STORAGE_URL=f"https://{address}",
            AZURE_STORAGE_CONNECTION_STRING=f"AccountName={account};AccountKey={key};BlobEndpoint={endpoint}",
            SSL_CERT_FILE=str(self._folder / "cert.pem"),
            JAVA_TOOL_OPTIONS=f"-Djavax.net.ssl.trustStore={self._folder / 'trust.jks'}",
        )
        options = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --loose --blobHost 127.0.0.1"
        options += " --cert ../cert.pem --key ../key.pem"
        self._start("azurite", [os.environ.get("AZURITE", "azurite-blob"), *options.split()], 10000, "127.0.0.1")
        fsspec.filesystem("abfss").mkdir(container)  # imports aiohttp only now, which then reads SSL_CERT_FILE
        return {"spark.hadoop.fs.azure.abfs.endpoint": address, "spark.hadoop.fs.azure.account.hns.enabled": "false"}

    def spark(self, head: Machine, workers: dict[str, Machine]) -> None:
        os.environ.update(SPARK_HOME=pyspark.__path__[0], SPARK_SCALA_VERSION="2.13", PYSPARK_PYTHON=sys.executable)
        start, kind = str(BIN / "spark-class"), "org.apache.spark.deploy"
        self._start("master", [start, f"{kind}.master.Master", "--host", head.address, "--webui-port", "0"], 7077, head)
        for name, on in workers.items():
            options = f"--host {on.address} --port 7078 --webui-port 0 --cores 1 --memory 2g --work-dir . {SPARK}"
            self._start(f"worker-{name}", [start, f"{kind}.worker.Worker", *options.split()], 7078, on)

    def ray(self, head: Machine, scratch: str) -> None:
        """Start a head that takes no work. ``scratch`` must be a short path, as it holds sockets."""
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled", RAY_worker_niceness="0")
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_TMPDIR=scratch)
        self._ray("ray-head", head, "--head", "--num-cpus=0", f"--dashboard-host={head.address}")

    def ray_node(self, name: str, on: Machine) -> None:
        self._ray(name, on, f"--address={RAY}", "--num-cpus=1")

    def kill(self, name: str) -> None:
        """Kill a server with all that it has started."""
        _end(self._processes[name])

    def started(self, name: str, part: str) -> list[psutil.Process]:
        """Find the processes that a server has started whose command holds ``part``."""
        found = []
        for child in self._processes[name].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] * (part in " ".join(child.cmdline()))
        return found

    def _ray(self, name: str, on: Machine, *options: str) -> None:
        start = [str(BIN / "ray"), "start", "--block", "--object-store-memory=200000000", "--node-manager-port=6380"]
        self._start(name, [*start, f"--node-ip-address={on.address}", *options], 6380, on, os.environ["RAY_TMPDIR"])

    def _start(self, name: str, command: list[str], port: int, on: Machine | str, scratch: str | None = None) -> None:
        """Start a server on a machine, or here at an address."""
        home = self._folder / name
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses where it runs
        address, enter = (on, []) if isinstance(on, str) else (on.address, on.at(home))
        hiding = ["unshare", "--mount", "sh", "-ec", _HIDE, "hide", *map(str, self._hidden), "--"]
        own = os.environ | {"HOME": str(home), "TMPDIR": scratch or str(home), "SPARK_LOCAL_DIRS": str(home)}
        with (home / "output.log").open("w") as log:
            process = psutil.Popen([*enter, *hiding, *command], cwd=home, env=own, stdout=log, stderr=log)
        self._processes[name] = process
        self.callback(_end, process)
        deadline = time.monotonic() + 180
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((address, port), timeout=1):
                return
            time.sleep(0.5)
        raise SystemExit(f"{name} did not start: see {home / 'output.log'}")


def _end(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()
