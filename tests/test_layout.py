"""Rules about the repository itself."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_operator_folder_does_not_shadow_pythons_own_module():
    assert (ROOT / "operator" / "provisor").is_dir()
    assert not (ROOT / "operator" / "__init__.py").exists()


@pytest.mark.parametrize(
    ("lock", "extras", "groups"), [("runtime", ["ec2"], []), ("dev", ["ec2", "sandbox"], ["dev"])]
)
def test_a_lock_file_satisfies_what_the_project_declares(lock, extras, groups):
    text = (ROOT / "requirements" / f"{lock}.txt").read_text()
    pins = re.findall(r"^([\w.-]+)==([\w.]+)", text, re.MULTILINE)
    declared = [
        *PYPROJECT["project"]["dependencies"],
        *(line for extra in extras for line in PYPROJECT["project"]["optional-dependencies"][extra]),
        *(line for group in groups for line in PYPROJECT["dependency-groups"][group]),
    ]
    for wanted in map(Requirement, declared):
        versions = [version for name, version in pins if name == canonicalize_name(wanted.name)]
        assert versions and all(version in wanted.specifier for version in versions), (
            f"{wanted}: run `make lock`"
        )
    assert "://" not in text
