import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_every_part_runs_on_a_second_device_and_no_step_waits_for_it(tmp_path):
    """The device cannot be unregistered, so its tests get a process of their own."""
    options = ["--noconftest", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/own"]
    command = [sys.executable, "-m", "pytest", *options, "tests/trainers/second_device.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
