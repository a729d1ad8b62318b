import os
import subprocess
import sys

START = """
from tailwise.jobs.config import RaySettings
from tailwise.jobs.engines.ray import embedded_ray
with embedded_ray(RaySettings()):
    pass
"""


def test_a_scratch_path_too_long_for_sockets_names_the_variable_that_fixes_it(tmp_path):
    scratch = tmp_path / ("deep" * 20)
    scratch.mkdir()
    environment = os.environ | {"RAY_TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, "-c", START], env=environment, capture_output=True, text=True, timeout=120)
    last = done.stderr.splitlines()[-1]
    assert "InputError" in last
    assert "set RAY_TMPDIR" in last


WITH_TWO_GPUS = """
import os, psutil
from types import SimpleNamespace
from tailwise.jobs.config import load_config
from tailwise.jobs.engines.pool import Engines

def where(run, index):
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

def ended(found):
    return not psutil.wait_procs([psutil.Process(pid) for _, pid in found if psutil.pid_exists(pid)], 30)[1]

os.environ["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 2}'
run = SimpleNamespace(config=load_config(settings=["train.device=cuda"]), shards=6)
with Engines(run.config) as engines:
    executor = engines.on_ray()
    scorers = {*executor.map(where, run, run.shards), *executor.map(where, run, run.shards)}
    assert sorted(gpu for gpu, _ in scorers) == ["0", "1"], scorers
    trainers = [found for _, found in executor.each(where, [(run,)] * 3, 2)]
    assert ended(scorers) and ended(trainers) and len(set(trainers)) == 3
"""


def test_each_gpu_keeps_one_scoring_process_and_no_process_outlives_its_work():
    """Ray is only told of the GPUs: no kernel runs."""
    subprocess.run([sys.executable, "-c", WITH_TWO_GPUS], check=True, timeout=240)
