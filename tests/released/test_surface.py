"""``surface-1.txt`` is what commit a70d5a6 offered. Every release must offer it too: never make that file anew."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
NEVER_OFFERED = [
    "name tailwise.jobs.lake:Lake.absent",
    "name tailwise.jobs.lake:Lake.read self version= table",
    "name tailwise.jobs.lake:Lake.read self table= version=",
    "name tailwise.jobs.lake:Lake.at path colour=",
    "flag run --colour",
    "key train.colour",
]


def test_every_released_name_flag_and_key_still_works(tmp_path):
    lines = tmp_path / "lines"
    lines.write_text((HERE / "surface-1.txt").read_text() + "\n".join(NEVER_OFFERED))
    broken = subprocess.check_output([sys.executable, HERE / "surface.py", lines], text=True)  # as it imports Ray
    assert broken.splitlines() == NEVER_OFFERED
