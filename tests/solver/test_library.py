"""The compiled kernels: where they are kept, and what their entries let in."""

import subprocess
import sys

import numpy as np
import pytest

from provisor import solver
from provisor.model.errors import ProvisorError
from provisor.solver.kernels import library
from provisor.solver.kernels.choices import unbeaten


def test_a_change_in_any_kernel_file_changes_the_name_of_the_cache(tmp_path):
    for name in "caller.py", "callee.py":
        (tmp_path / name).write_text("one")
    before = library.digest(tmp_path)
    (tmp_path / "callee.py").write_text("two")
    assert library.digest(tmp_path) != before


def test_kernels_are_kept_in_the_first_folder_that_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(library, "cache_folders", lambda: (tmp_path / "file" / "below",))
    library.save(library.sealed(b"code"))
    assert not library.is_compiled()
    monkeypatch.setattr(library, "cache_folders", lambda: (tmp_path / "file" / "below", tmp_path / "cache"))
    library.save(library.sealed(b"code"))
    assert library.saved() == b"code"


@pytest.mark.parametrize("damage", [lambda whole: whole[:-1], lambda whole: b"x" + whole[1:], lambda _: b""])
def test_a_damaged_file_is_never_loaded(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(library, "cache_folders", lambda: (tmp_path,))
    library.save(damage(library.sealed(b"code")))
    assert library.saved() is None


def test_a_compiler_that_fails_says_why(tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('numba is broken')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ProvisorError, match=r"(?s)could not be compiled.*numba is broken"):
        library._compile()


def test_solving_needs_no_numba_once_the_kernels_are_compiled():
    solver.warm()
    script = "import sys; from provisor import solver; solver.warm(); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def offers(merits):
    return np.arange(3), np.zeros(3, np.int64), merits, np.zeros(3, bool), np.empty(3, np.int64)


MERITS = np.array([[2, 2], [1, 1], [3, 1]])


def test_an_entry_returns_its_kernels_count():
    assert unbeaten(*offers(MERITS)) == 2


@pytest.mark.parametrize(
    "merits",
    [
        MERITS.astype(float),
        MERITS.astype(np.int32),
        MERITS.ravel(),
        np.asfortranarray(MERITS),
        MERITS.tolist(),
    ],
)
def test_an_entry_refuses_an_array_that_it_would_misread(merits):
    with pytest.raises((TypeError, ValueError)):
        unbeaten(*offers(merits))


def test_a_file_of_other_sources_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "cache_folders", lambda: (tmp_path,))
    library.save(library.sealed(b"code"))
    monkeypatch.setattr(library, "version", lambda: "later")
    assert library.saved() is None
