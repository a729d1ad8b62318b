"""Machines on a private bridge, each with its own network, host name and scratch folder. Needs infra/offline."""

import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

BRIDGE = "10.77.0.1"
ADDRESSES = {"head": "10.77.0.2", "left": "10.77.0.3", "right": "10.77.0.4"}


@dataclass(frozen=True)
class Machine:
    address: str
    enter: list[str]

    def at(self, folder: Path) -> list[str]:
        """Give what stands before a command that is to run there, in a folder."""
        return [*self.enter, "env", f"--chdir={folder}"]


def machines(stack: ExitStack, folder: Path, scratch: str) -> dict[str, Machine]:
    """Make the machines, for as long as the stack lasts. Each has a folder of its own at the path ``scratch``."""
    _ip([], "link add switch type bridge", f"addr add {BRIDGE}/24 dev switch", "link set switch up")
    return {name: _machine(stack, name, folder / name, scratch) for name in ADDRESSES}


def _machine(stack: ExitStack, name: str, folder: Path, scratch: str) -> Machine:
    (folder / "scratch").mkdir(parents=True)
    # As on Debian and Ubuntu, a machine's own name points to an address that no other can reach.
    hosts = {"localhost": "127.0.0.1"} | ADDRESSES | {name: "127.0.1.1"}
    (folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in hosts.items()))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    setup = 'hostname "$0"; for f in hosts resolv.conf; do mount --bind $f /etc/$f; done; mount --bind scratch "$1"'
    command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", f"{setup}; echo; exec cat", name, scratch]
    holder = stack.enter_context(subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    if holder.stdout is None or not holder.stdout.readline():
        raise SystemExit("this user cannot make namespaces")
    enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount"]
    _ip([], f"link add {name} type veth peer name eth0 netns {holder.pid}", f"link set {name} master switch up")
    _ip(enter, "link set lo up", f"addr add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up")
    return Machine(ADDRESSES[name], enter)


def _ip(enter: list[str], *commands: str) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
