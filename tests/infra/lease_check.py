"""Run inside infra/offline: writers compete for a lake on a real S3 server, or in Azurite."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from infra.servers import Servers
from tailwise.jobs.config.operations import LockSettings
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.storage import read_whole, write_whole

WRITER = """
import sys, time
from tailwise.jobs.lake import LakeStore, LockSettings
lake = LakeStore.at(sys.argv[2])
with lake.locked(LockSettings(wait=120, lease=8)):
    print(flush=True)
    counter = lake.root / "counter"
    seen = counter.read_text() if counter.exists() else ""
    time.sleep(float(sys.argv[1]))
    counter.write_text(seen + "x")
"""


def writer(seconds):
    return subprocess.Popen([sys.executable, "-c", WRITER, str(seconds), str(lake.root)], stdout=subprocess.PIPE)


def contested(data):
    write_whole(lake.root / "contested", data)
    return read_whole(lake.root / "contested")


with Servers(Path(sys.argv[1]) / "servers", []) as servers:
    scheme = sys.argv[2]
    servers.s3("shop") if scheme == "s3" else servers.azure("firm", "shop")
    lake = LakeStore.at(f"{scheme}://shop/lake")
    contents = [b"x" * size + b"." for size in range(64)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(contested, contents)) <= set(contents)

    assert [each.wait() for each in [writer(1) for _ in range(4)]] == [0] * 4
    assert (lake.root / "counter").read_text() == "xxxx"

    holder = writer(600)
    holder.stdout.readline()
    try:
        with lake.locked(LockSettings(wait=12)):
            sys.exit("a live holder lost its lease")
    except JobError:
        pass
    finally:
        holder.kill()
    assert writer(0).wait() == 0
