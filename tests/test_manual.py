"""The manual's examples, run as a reader would run them, and its links."""

import contextlib
import inspect
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import tailwise
from tailwise import plugins
from tailwise.jobs.cli import app
from tailwise.jobs.cli.terminal import Terminal
from tailwise.jobs.config import load_config
from tests.jobs import arrivals, shop

ROOT = Path(__file__).parents[1]
DOCS, TAILWISE = ROOT / "docs", str(Path(sys.executable).with_name("tailwise"))
IN_ONE_LAKE = (
    *("logs", "auto", "catalogue", "spreading", "exposure", "placements", "lake", "diagnosis", "rerank", "audit"),
    *("releases", "serving", "live", "likes", "compare", "nightly", "operations", "clusters", "configuration"),
    "../README",
)
IN_A_PROGRAM, ON_REAL_DATA = ("python", "plugins"), ("tutorial", "shop")
QUICK = {"run": ["--set=auto.minutes=0.01"], "compare": ["--set=compare.seeds=1", "--set=compare.methods=[xquad]"]}
"""These only shorten the work."""


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)


class Reader:
    """Runs a page's blocks in the current folder. The service gets a free port in place of 8000."""

    def __init__(self, command, spark=None):
        self._command, self._spark, self._names, self._service = command, spark, {}, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]

    def read(self, page):
        try:
            for language, code in blocks(page):
                getattr(self, language)(code)
        finally:
            if self._service:
                self._service.terminate()
                self._service.wait()

    def python(self, code):
        exec(code, self._names)

    def yaml(self, code):
        file = Path(code.split()[1] if code.startswith("# ") else "example.yaml")
        file.write_text(code)
        load_config(file=file)

    def sql(self, code):
        for table in ("recommendations", "releases", "users"):
            self._spark.read.format("delta").load(str(Path("lake", table).resolve())).createOrReplaceTempView(table)
        self._spark.sql(code).collect()

    def console(self, code):
        self.sh("\n".join(line[2:] for line in code.splitlines() if line.startswith("$ ")))

    def sh(self, code):
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words[-1] == "&":
                self._serve(
                    words[words.index("tailwise") + 1 : -1], dict(own.split("=") for own in words if "=" in own)
                )
            elif words[0] == "curl":
                headers = dict(own.split(": ") for own in words if own.startswith("Authorization"))
                answer = self._ask(words[1].partition("/")[2], words[words.index("--json") + 1].encode(), headers)
                assert answer.get("accepted") or answer["items"]
            else:
                assert words[0] == "tailwise"
                self._command(words[1:])

    def _serve(self, arguments, variables):
        command = [TAILWISE, *arguments, f"--set=serve.port={self._port}"]
        self._service = subprocess.Popen(command, env=os.environ | variables)
        while self._service.poll() is None:
            with contextlib.suppress(OSError):
                if self._ask("health")["run_id"]:
                    return
            time.sleep(0.3)
        pytest.fail("the service ended")

    def _ask(self, route, body=None, headers=None):
        headers = {"Content-Type": "application/json"} | (headers or {})
        request = urllib.request.Request(f"http://127.0.0.1:{self._port}/{route}", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)


def write_a_shop():
    """The files that the pages speak of."""
    events = pd.DataFrame(arrivals.events(500, 240, repeats=0.2), columns=["user_id", "item_id", "time"])
    events["user_id"] = events.user_id.str.replace("u", "u-")
    events["item_id"] = [f"{('tea', 'tea', 'tea', 'mug')[int(own[1:]) % 6 % 4]}-{own[1:]}" for own in events.item_id]
    log, later, rng = events[: len(events) * 9 // 10], events[len(events) * 9 // 10 :], np.random.default_rng(0)
    Path("logs").mkdir()
    for name, rows in {"log": log, "next_week": later, "logs/2025-03-30": log, "logs/2025-03-31": later[:30]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    items, users = pd.DataFrame({"item_id": events.item_id.unique()}), log[["user_id"]].drop_duplicates()
    items.assign(title=items.item_id, price=rng.integers(1, 40, len(items))).to_csv("products.csv", index=False)
    items.assign(in_stock=True).to_csv("stock.csv", index=False)
    items.assign(x=rng.random(len(items)), y=rng.random(len(items))).to_csv("mine.csv", index=False)
    users.assign(country="France").to_csv("customers.csv", index=False)
    scores = users.merge(log.item_id.value_counts()[:100].rename("score").reset_index(), how="cross")
    scores.to_csv("scores.csv", index=False)
    scores.groupby("user_id").head(10).drop(columns="score").to_csv("top10.csv", index=False)
    scores.groupby("user_id").tail(10).drop(columns="score").to_csv("other.csv", index=False)
    Path("items.txt").write_text("mug-3\n")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("manual")):
        write_a_shop()
    return folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", IN_ONE_LAKE)
def test_a_pages_examples_run_after_those_of_the_pages_before(page, folder, spark, monkeypatch):
    """The commands run in this process, on its Spark."""

    def command(arguments):
        if arguments[0] in ("doctor", "tune"):  # which start Ray
            subprocess.run([TAILWISE, *arguments], check=True)
            return
        result = CliRunner().invoke(app, [*arguments, *QUICK.get(arguments[0], ())])
        assert result.exit_code == 0, f"{arguments}: {result.output}"

    monkeypatch.chdir(folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("tailwise.jobs.cli.session._no_children_left", contextlib.nullcontext)
    monkeypatch.setattr("tailwise.jobs.cli.session.quiet_terminal", lambda: contextlib.nullcontext(Terminal()))
    Reader(command, spark).read(page)


@pytest.mark.slow
@pytest.mark.parametrize("page", ON_REAL_DATA)
def test_a_worked_example_runs_on_its_real_log(page, data, tmp_path, monkeypatch):
    for name in ("ratings", "movies"):
        shutil.copy(data / f"formats/ml-latest-small_{name}.csv", tmp_path / f"{name}.csv")
    shutil.copy(data / "online-retail/online_retail.csv.gz", tmp_path)
    monkeypatch.chdir(tmp_path)
    Reader(lambda arguments: subprocess.run([TAILWISE, *arguments], check=True)).read(page)


def test_the_programs_run_and_leave_no_process_behind(tmp_path):
    shop.write(tmp_path / "log.csv", shop.rows(0, 600))
    program = "".join(code for page in IN_A_PROGRAM for language, code in blocks(page) if language == "python")
    program += "import psutil\nassert not psutil.Process().children()"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "Tailwise model als/penalty" in said
    assert said.endswith(" 600\n")  # ten for each of the 60 users


def test_every_page_with_an_example_is_run():
    with_examples = {file.stem for file in DOCS.glob("*.md") if blocks(file.stem)}
    assert with_examples | {"../README"} == {*IN_ONE_LAKE, *IN_A_PROGRAM, *ON_REAL_DATA}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for file in (*ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
            target = file.parent / path if path else file
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}
            broken += [f"{file.name}: {path}#{anchor}"] * (not target.exists() or anchor not in {"", *anchors})
    assert broken == []


def test_the_reference_names_all_that_is_offered():
    offered = [
        *tailwise.__all__,
        *(name for kind in (tailwise.Model, tailwise.Lake) for name, _ in inspect.getmembers(kind)),
    ]
    for page, names in (("python.md", offered), ("plugins.md", plugins.__all__)):
        named = set(re.findall(r"`(\w+)", (DOCS / page).read_text()))
        assert {name for name in names if name[0] != "_"} - named == set()
