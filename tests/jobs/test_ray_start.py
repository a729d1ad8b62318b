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
