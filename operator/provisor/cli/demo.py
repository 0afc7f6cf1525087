"""`provisor demo`: a sandbox, a workload, and a live view of what happens."""

import shutil
import signal
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from provisor.cli.sandbox import print_access
from provisor.model.errors import ProvisorError

_READING_SECONDS = 3.0


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stop before the last step, and leave the cluster up for kubectl.")
    ] = False,
) -> None:
    """Watch provisor buy machines, hold and admit a gang, and give everything back."""
    from provisor.sandbox.errors import require_extra

    require_extra()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="provisor-demo-"))
    stays = False
    try:
        _play(root, keep)
        stays = keep
    except ProvisorError:
        # The message points at the logs.
        stays = (root / "logs").exists()
        raise
    finally:
        if not stays:
            shutil.rmtree(root, ignore_errors=True)


def _play(root: Path, keep: bool) -> None:
    from rich.console import Console

    from provisor.sandbox import programs
    from provisor.sandbox.cluster import Sandbox
    from provisor.sandbox.demo.story import Story
    from provisor.sandbox.demo.view import View

    console = Console(highlight=False)
    view = View(console)
    view.heading(
        "provisor demo",
        f"A real Kubernetes {programs.KUBERNETES} control plane and scheduler on this machine, with "
        "simulated nodes at made-up prices. Nothing is charged. Ctrl-C stops it and cleans up.",
    )
    view.say("Starting the control plane...", "dim")
    with Sandbox(root) as sandbox:
        with view.waiting("Starting provisor. The first time, it compiles its solver..."):
            sandbox.start_provisor()
        Story(sandbox, view, _READING_SECONDS if console.is_interactive else 0.0).tell(to_the_end=not keep)
        if keep:
            sandbox.keep()
    if keep:
        view.heading("It is yours", "Paste these lines, then try: kubectl get provisor,pods")
        print_access(sandbox.folder)
    else:
        view.heading("Done", "The sandbox is gone. To go on:")
        view.command("provisor demo --keep    # leaves the cluster up for kubectl")
        view.command("provisor plan FILE...   # what your own manifests would cost")
