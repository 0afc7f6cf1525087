"""A sandbox's files. The folder may hold the user's own files too; those are never touched."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from provisor.sandbox import processes
from provisor.sandbox.errors import SandboxError


@dataclass(frozen=True, slots=True)
class Folder:
    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def state(self) -> Path:
        """Keys, etcd's data and its socket; only the owner may enter."""
        return self.root / "state"

    @property
    def tools(self) -> Path:
        return self.state / "bin"

    @property
    def registry(self) -> Path:
        return self.state / "pids"

    @property
    def _marker(self) -> Path:
        return self.root / ".provisor-sandbox"

    def claim(self) -> None:
        """Make it ready for a new sandbox, clearing what a dead one left."""
        if processes.running(self.registry):
            raise SandboxError(
                f"a sandbox is already running in {self.root}. "
                "End it with `provisor sandbox down`, or give another --dir."
            )
        taken = [path.name for path in (self.kubeconfig, self.logs, self.state) if path.exists()]
        if taken and not self._marker.exists():
            raise SandboxError(
                f"{self.root} has its own {', '.join(taken)}. Give a new or empty folder as --dir."
            )
        try:
            self.clear()
            shutil.rmtree(self.logs, ignore_errors=True)
            self.logs.mkdir(parents=True)
            self._marker.touch()
            self.state.mkdir(mode=0o700)
            self.registry.mkdir()
            self.tools.mkdir()
        except OSError as error:
            raise SandboxError(f"cannot use {self.root}: {error.strerror}. Give another --dir.") from error

    def clear(self) -> bool:
        """End the sandbox and delete all of it but the logs. False if nothing was running."""
        if not self._marker.exists():
            return False
        ended = processes.end_all(self.registry)
        shutil.rmtree(self.state, ignore_errors=True)
        self.kubeconfig.unlink(missing_ok=True)
        return ended > 0


class Watchdog:
    """A process that clears the folder if its parent dies without doing so, even by SIGKILL."""

    def __init__(self, folder: Folder) -> None:
        argv = [sys.executable, "-P", "-m", __name__, str(folder.root)]
        self._child = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._child.kill()
        self._child.communicate()


if __name__ == "__main__":
    # The watchdog: nothing is ever written to the pipe, and it closes when the parent is gone.
    sys.stdin.read()
    Folder(Path(sys.argv[1])).clear()
