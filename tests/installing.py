"""Install provisor away from the checkout, quickly and with no network.

A new environment gets links to the declared dependencies, and to nothing else that this one has, so a
dependency that was not declared is still missed.
"""

import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from provisor.solver.kernels.library import cache_folders

ROOT = Path(__file__).parents[1]
# pip reads this variable inverted: 0 turns isolation off.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def site_packages(venv):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))


def python():
    """The interpreter that this environment was made from."""
    return Path(sys._base_executable)


def lend(venv, requirements):
    """Link these distributions and what they need, with the build backend, into `venv`."""
    site = site_packages(venv)
    waiting, seen = [*map(Requirement, requirements), Requirement("hatchling")], set()
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        found = metadata.distribution(wanted.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
        for need in map(Requirement, found.requires or ()):
            if not need.marker or any(need.marker.evaluate({"extra": each}) for each in ("", *wanted.extras)):
                waiting.append(need)


def lend_kernels(cache):
    """Copy in the kernels compiled so far. They are named by a digest of their source, so none is stale."""
    for folder in filter(Path.exists, cache_folders()):
        shutil.copytree(folder, cache / folder.name, dirs_exist_ok=True)


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
