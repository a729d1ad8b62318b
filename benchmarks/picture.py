"""Runs the demo, and makes the README's picture of its report: ``python -m benchmarks.picture``. It needs Chromium."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.overhead import timed
from benchmarks.scale import TAILWISE

_WIDTH, _HEIGHT = 1000, 900

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(f"The demo took {timed(TAILWISE, 'demo', folder):.0f} s")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": _WIDTH, "height": _HEIGHT}, offline=True)
            page.goto((Path(folder) / "report.html").as_uri())
            page.screenshot(path=Path(__file__).parents[1] / "docs/report.png")
