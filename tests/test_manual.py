"""The manual's Python, run as a reader would run it."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import tailwise
from tailwise import plugins
from tests.jobs import shop

DOCS = Path(__file__).parents[1] / "docs"


def test_the_examples_run_and_leave_no_process_behind(tmp_path):
    shop.write(tmp_path / "log.csv", shop.rows(0, 600))
    pages = "".join((DOCS / page).read_text() for page in ("python.md", "plugins.md"))
    program = "".join(re.findall(r"```python\n(.*?)```", pages, re.DOTALL))
    program += "import psutil\nassert not psutil.Process().children()"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "Tailwise model als/penalty" in said
    assert said.endswith(" 600\n")  # ten for each of the 60 users


def test_the_reference_names_all_that_is_offered():
    offered = [
        *tailwise.__all__,
        *(name for kind in (tailwise.Model, tailwise.Lake) for name, _ in inspect.getmembers(kind)),
    ]
    for page, names in (("python.md", offered), ("plugins.md", plugins.__all__)):
        named = set(re.findall(r"`(\w+)", (DOCS / page).read_text()))
        assert {name for name in names if name[0] != "_"} - named == set()
