"""Start the sandbox's processes so that any later command can find and end them, and no others."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from provisor.sandbox.errors import SandboxError

# Process ids are reused, so an id counts as ours only while its process carries this variable.
_MARK = "PROVISOR_SANDBOX_PROCESS"


class Process:
    """A program that outlives its parent, with its output in a file and its id noted in `registry`."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], log_file: Path, registry: Path) -> None:
        self.name = log_file.stem
        self.log_file = log_file
        self._argv = argv
        self._env = {**os.environ, **env, _MARK: str(registry)}
        self._registry = registry
        self.start()

    def start(self) -> None:
        try:
            with self.log_file.open("ab") as log:
                self._child = subprocess.Popen(
                    self._argv,
                    env=self._env,
                    cwd=self._registry.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise SandboxError(f"cannot start {self._argv[0]}: {error.strerror}") from error
        (self._registry / str(self.pid)).touch()

    @property
    def pid(self) -> int:
        return self._child.pid

    def alive(self) -> bool:
        return self._child.poll() is None

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def stop(self, timeout: float = 30.0) -> int:
        """Ask it to end, as a kubelet would, and return its exit status."""
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        self.kill()
        return self._child.returncode

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def failure(self, what: str) -> SandboxError:
        ending = "\n".join(line[:300] for line in self.log().splitlines()[-12:])
        return SandboxError(f"{self.name} {what}. The end of {self.log_file}:\n{ending}")


def check_alive(processes: Iterable[Process]) -> None:
    for process in processes:
        if not process.alive():
            raise process.failure("exited")


def wait_until(
    ready: Callable[[], object], process: Process, others: Iterable[Process], timeout: float
) -> None:
    """Wait for `process` to be ready, and fail at once if it or any of the `others` exits."""
    deadline = time.monotonic() + timeout
    watched = [*others, process]
    while True:
        check_alive(watched)
        if ready():
            return
        if time.monotonic() > deadline:
            raise process.failure(f"was not ready after {timeout:.0f} s")
        time.sleep(0.1)


def running(registry: Path) -> list[psutil.Process]:
    found = []
    for note in registry.glob("[0-9]*"):
        with suppress(psutil.Error):
            process = psutil.Process(int(note.name))
            if process.environ().get(_MARK) == str(registry):
                found.append(process)
    return found


def end_all(registry: Path) -> int:
    """Kill what is noted in `registry` and return how many there were. Their state is thrown away anyway."""
    processes = running(registry)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while any(map(lives, processes)):
        time.sleep(0.01)
    return len(processes)


def lives(process: psutil.Process) -> bool:
    # In a container nothing may reap orphans, so a zombie counts as ended.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
