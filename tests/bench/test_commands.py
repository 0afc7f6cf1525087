"""`provisor bench plan`. Nothing here depends on how long a command takes."""

import os
import subprocess
import sys

from provisor import solver
from provisor.bench import commands
from tests.api.samples import catalog, pod, provisioner, save


def test_each_command_is_timed(tmp_path):
    timing = commands.measure([save(tmp_path, catalog(2, 4), provisioner("general"), pod())], 10, runs=1)
    assert min(timing.first_seconds, timing.later_seconds, timing.dump_seconds) > 0


def test_the_first_plan_finds_no_kernels(tmp_path):
    solver.warm()
    script = "from provisor.solver.kernels.library import is_compiled; print(is_compiled())"
    environment = os.environ | commands._without_kernels(tmp_path)
    assert subprocess.check_output([sys.executable, "-P", "-c", script], env=environment) == b"False\n"
