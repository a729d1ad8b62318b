"""Where compiled kernels are kept, and that they are safe beside forks and threads. Each case has its own process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tailwise.recmodels import kernels

STEP = """
import numpy as np, torch
from tailwise.recmodels.kernels.adam import update_rows
from tailwise.recmodels.kernels.compiling import on_torch_threads

def step():
    table, constants = np.zeros((5000, 8), np.float32), np.array([1, 0, 0, 1, 0, 0], np.float32)
    with on_torch_threads():
        update_rows(constants, table, table.copy(), np.arange(5000), table + 2, np.ones(5000, np.float32))
    assert (table == -1).all()

torch.set_num_threads(2)
step()
"""


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    code = "from tailwise.recmodels.kernels.adam import _step; print(_step.stats.cache_path)"
    assert python(STEP + code, NUMBA_CACHE_DIR=str(tmp_path / "file")) == "None"


def test_a_forked_child_runs_kernels_too():
    code = "import os\nif not (child := os.fork()):\n    step()\n    os._exit(0)\nprint(os.waitpid(child, 0)[1])"
    assert python(STEP + code, NUMBA_NUM_THREADS="2") == "0"


def test_two_threads_run_kernels_without_openmp():
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(2,)) as pool:
    print(len([each.result() for each in [pool.submit(step) for _ in range(500)]]))
"""
    assert python(STEP + code, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2") == "500"


def test_a_change_in_a_kernel_reaches_those_that_call_it(tmp_path):
    (folder := tmp_path / "own").mkdir()
    shutil.copy(Path(kernels.__file__).with_name("compiling.py"), folder)
    header = "from own.compiling import kernel\n"
    (folder / "outer.py").write_text(f"{header}from own.inner import inner\n@kernel\ndef outer(): return inner()")
    for value in ("1", "22"):
        (folder / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {value}")
        own = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        assert python("from own.outer import outer; print(outer())", **own) == value
    assert len(list(tmp_path.glob("cache/kernels/*/plain/*/outer*.nbi"))) == 2
