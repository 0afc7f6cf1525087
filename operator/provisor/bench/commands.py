"""What a user waits for: whole `provisor plan` commands, each in a process of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

import provisor
from provisor import solver
from provisor.bench.dumps import pod_dump
from provisor.model.errors import ProvisorError
from provisor.solver.kernels import library


class Timing(msgspec.Struct, rename="camel"):
    """In seconds of CPU."""

    first_seconds: float
    later_seconds: float
    dump_seconds: float


def measure(files: Sequence[Path], dump_pods: int, runs: int) -> Timing:
    solver.warm()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        cold, dump = _without_kernels(root), root / "dump.yaml"
        dump.write_text(pod_dump(dump_pods))
        times = []
        for _ in range(runs):
            (first, first_plan), (later, later_plan) = _plan(files, cold), _plan(files, {})
            if first_plan != later_plan:
                raise ProvisorError("the first plan differs from a later one")
            times.append((first, later, _plan([dump], {})[0]))
    return Timing(*map(statistics.median, zip(*times, strict=True)))


def _without_kernels(root: Path) -> dict[str, str]:
    """The environment of a copy of the package that finds no compiled kernel, and can save none."""
    folder = library.cache_folders()[0].name
    copy = root / "packages" / "provisor"
    shutil.copytree(Path(provisor.__file__).parent, copy, ignore=shutil.ignore_patterns(folder))
    # A file in the place of each folder, so that no compiler is left running in the background.
    for cache in (copy / "solver" / "kernels" / "__pycache__", root / ".cache" / "provisor"):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / folder).touch()
    path = os.pathsep.join(filter(None, (str(copy.parent), os.environ.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, "HOME": str(root), "NUMBA_CACHE_DIR": ""}


def _plan(files: Sequence[Path], environment: dict[str, str]) -> tuple[float, object]:
    """The command's CPU time, and the machines that it would buy."""
    command = [sys.executable, "-P", "-m", "provisor", "plan", "-o", "json", "--", *map(str, files)]
    before = os.times()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
    after = os.times()
    if done.returncode:
        raise ProvisorError(f"`provisor plan` failed:\n{done.stderr.decode(errors='replace').strip()}")
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, json.loads(done.stdout)["machines"]
