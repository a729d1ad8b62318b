"""A real service for a lake, in a process that can import neither Spark nor Ray."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

ALONE = """
import sys
sys.modules.update(dict.fromkeys(["pyspark", "delta", "py4j", "ray", "implicit", "sklearn", "matplotlib", "narwhals"]))
from tailwise.jobs.cli import main
main()
"""


def started(lake, *settings, token=None):
    options = (f"--set=serve.{each}" for each in ("port=0", "poll_seconds=0.1", *settings))
    environment = {name: value for name, value in os.environ.items() if name != "TAILWISE_TOKEN"}
    environment |= {"TAILWISE_TOKEN": token} if token else {}
    command = [sys.executable, "-c", ALONE, "serve", "--lake", str(lake), *options]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)


@contextmanager
def serving(lake, *settings, token=None):
    """Give a client, whose ``server`` is the service's process."""
    with started(lake, *settings, token=token) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", line := server.stderr.readline())
            assert address, line + server.stderr.read()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx.Client(base_url=address[0], headers=headers, timeout=20, trust_env=False) as client:
                client.server = server
                yield client
        finally:
            server.kill()


@contextmanager
def redis_server(folder, port=None):
    """Give the URL of a real Redis that keeps its data in a folder. It is killed when the block ends."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", port or 0)) as free:
        port = free.getsockname()[1]
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always".split()
    with subprocess.Popen(["redis-server", *options, "--dir", folder], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def asked(client, route="/recommend", **body):
    return [item["item_id"] for item in client.post(route, json=body).raise_for_status().json()["items"]]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def caught_up(client):
    until(lambda: client.get("/health").json()["behind"] is None)


@contextmanager
def stalled(file):
    """Put a pipe in a file's place, so that whoever opens it hangs, as on a store that does not answer."""
    content = file.read_bytes()
    os.mkfifo(pipe := file.with_name("pipe"))
    os.link(pipe, twin := file.with_name("twin"))
    twin.replace(file)
    try:
        yield
    finally:
        twin.write_bytes(content)
        twin.replace(file)
        both_ends = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # which lets the reader go on
        time.sleep(0.05)
        os.close(both_ends)
        pipe.unlink()
