"""Both engines would try a wrong address for minutes."""

import socket
from contextlib import suppress

from tailwise.jobs.errors import JobError
from tailwise.pipelines.errors import InputError


def check_listening(key: str, addresses: str) -> None:
    """Check that one of some ``host:port``, separated by commas, takes a connection."""
    for address in addresses.split(","):
        host, _, port = address.rpartition(":")
        if not host or not port.isdigit() or int(port) >= 1 << 16:
            raise InputError(f"{key} needs a host and a port, not {address!r}")
        with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=10):
            return
    raise JobError(f"nothing answers at {addresses}; check {key}, and that the cluster is up")
