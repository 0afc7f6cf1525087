"""A sandbox ends what it started and deletes what it wrote, and nothing else."""

import subprocess
import sys

import pytest

from provisor.sandbox.errors import SandboxError
from provisor.sandbox.folder import Folder
from provisor.sandbox.processes import Process, wait_until

IDLE = [sys.executable, "-c", "import time; time.sleep(120)"]


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    folder.claim()
    yield folder
    folder.clear()


def start(folder, argv=IDLE):
    return Process(argv, {}, folder.logs / "program.log", folder.registry)


def test_clearing_ends_the_processes_and_keeps_logs_and_the_users_files(folder):
    (folder.root / "notes.txt").write_text("mine")
    process = start(folder)
    assert folder.clear()
    assert not process.alive() and not folder.state.exists()
    assert process.log_file.exists() and (folder.root / "notes.txt").read_text() == "mine"
    assert not folder.clear()


def test_a_process_that_inherited_one_of_our_ids_is_spared(folder):
    with subprocess.Popen(IDLE) as stranger:
        (folder.registry / str(stranger.pid)).touch()
        folder.clear()
        spared = stranger.poll() is None
        stranger.kill()
    assert spared


def test_a_folder_is_refused_while_its_sandbox_runs_and_reused_once_that_died(folder):
    process = start(folder)
    with pytest.raises(SandboxError, match="already running"):
        folder.claim()
    assert process.alive()
    process.kill()
    folder.claim()
    assert list(folder.registry.iterdir()) == []


def test_a_folder_with_its_own_kubeconfig_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("production")
    with pytest.raises(SandboxError, match="has its own kubeconfig"):
        Folder(tmp_path).claim()
    assert not Folder(tmp_path).clear()
    assert (tmp_path / "kubeconfig").read_text() == "production"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SandboxError, match="Give another --dir"):
        Folder(tmp_path / "file").claim()


def test_a_program_that_exits_is_reported_with_the_end_of_its_log(folder):
    process = start(folder, [sys.executable, "-c", "raise SystemExit('unknown flag')"])
    with pytest.raises(SandboxError, match=r"(?s)program exited.*unknown flag"):
        wait_until(lambda: False, process, [], timeout=60)
