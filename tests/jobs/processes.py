"""The installed command in a process group of its own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TAILWISE = str(Path(sys.executable).with_name("tailwise"))


class Command:
    def __init__(self, *arguments, before=(), **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = psutil.Popen(
            [*before, TAILWISE, *map(str, arguments)], start_new_session=True, **pipes, **options
        )

    def until(self, happened, pause=0.005):
        deadline = time.monotonic() + 600
        while not happened():
            assert self.process.poll() is None, self.process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(pause)
        return self

    def kill(self):
        """The driver alone. Returns its children."""
        children = self.process.children(recursive=True)
        os.kill(self.process.pid, signal.SIGKILL)
        assert self.process.wait() == -signal.SIGKILL
        self.process.stdout.close()
        return children

    def end(self):
        output = self.process.communicate(timeout=900)[0]
        return self.process.returncode, output

    def succeeds(self):
        code, output = self.end()
        assert code == 0, output
        return output


def survivors(processes):
    """Those that have not ended within two minutes, which this ends."""
    deadline = time.monotonic() + 120
    while (alive := list(filter(_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.2)
    names = [" ".join(process.cmdline())[:200] for process in alive]
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return names


def _alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
