"""Find the control plane's programs, installing them from conda-forge into the user's cache once."""

import asyncio
import fcntl
import os
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

from provisor.sandbox.errors import SandboxError

KUBERNETES = "1.34"
OVERRIDE = "PROVISOR_SANDBOX_BIN"
SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
TOOLS = ("kubectl", "helm")

_PACKAGES = (
    f"kubernetes-server {KUBERNETES}.*",
    f"kubernetes-client {KUBERNETES}.*",
    "etcd",
    "kubernetes-helm",
)


def locate() -> Path:
    """The folder that holds the programs."""
    if given := os.environ.get(OVERRIDE):
        return _checked(Path(given).expanduser().resolve())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "provisor"
    prefix = cache / f"kubernetes-{KUBERNETES}"
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "install.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    asyncio.run(_install(prefix, cache / "downloads"))
                    complete.touch()
        except Exception as error:
            # rattler's errors share no base class.
            cause = " ".join(str(error).split())
            raise SandboxError(
                f"cannot install the control plane from conda-forge into {prefix}: {cause}. "
                f"Try again with access to conda-forge, or set {OVERRIDE} to a folder that holds "
                f"{', '.join(SERVERS)} (Kubernetes {KUBERNETES})."
            ) from error
    return prefix / "bin"


def _checked(folder: Path) -> Path:
    if missing := [name for name in SERVERS if not os.access(folder / name, os.X_OK)]:
        raise SandboxError(
            f"{OVERRIDE} is {folder}, which has no executable {', '.join(missing)}. "
            "Put them there, or unset it to have them installed from conda-forge."
        )
    return folder


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler
    from rattler.install import InstallerReporter

    console = Console(stderr=True)
    console.print(f"Installing Kubernetes {KUBERNETES} from conda-forge, once, into {prefix}", markup=False)
    records = await rattler.solve(
        ["conda-forge"],
        _PACKAGES,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn()
    with Progress(*columns, console=console, transient=True) as bars:

        class Reporter(InstallerReporter):
            """rattler hands each returned number back to the next callback; ours is the bar's id."""

            def on_populate_cache_start(self, operation: int, package_name: str) -> int:
                return bars.add_task(package_name, total=None, visible=False)

            def on_download_start(self, cache_entry: int) -> int:
                return cache_entry

            def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
                bars.update(TaskID(download_idx), completed=progress, total=total, visible=True)

        reporter = Reporter()  # type: ignore[abstract]  # the other callbacks are meant to do nothing
        await rattler.install(records, prefix, cache_dir=downloads / "packages", reporter=reporter)
