"""The `provisor` command."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from provisor.model.errors import InvalidInput, ProvisorError

# Command -> the function or Typer group behind it, in this package.
COMMANDS = {
    "plan": "plan:plan",
    "dump": "dump:dump",
    "cost": "cost:cost",
    "status": "status:status",
    "explain": "explain:explain",
    "simulate": "simulate:simulate",
    "run": "run:run",
    "demo": "demo:demo",
    "sandbox": "sandbox:app",
    "fake-cloud": "fake_cloud:fake_cloud",
    "bench": "bench:app",
    "catalog": "catalog:catalog",
    "import": "migrate:app",
    "iam-policy": "audit:iam_policy",
    "orphans": "audit:orphans",
    "release": "release:release",
    "uninstall": "release:uninstall",
}


class LazyCommands(TyperGroup):
    """Builds only the command that is asked for, since users wait for start-up."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        target = getattr(import_module(f"provisor.cli.{module}"), attribute)
        parent = typer.Typer(add_completion=False)
        if isinstance(target, typer.Typer):
            parent.add_typer(target, name=cmd_name)
        else:
            parent.command(cmd_name)(target)
        return typer.main.get_group(parent).commands[cmd_name]


app = typer.Typer(cls=LazyCommands, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"provisor {version('provisor')}")
        raise typer.Exit


@app.callback()
def _provisor(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Admit gangs, buy the cheapest machines that hold the pods, and give them back."""


def main() -> None:
    # Our matrices are small, and NumPy would start a thread for each core, which spins for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(10_000)  # Most objects here either last or have no cycles, and collections find little.
    try:
        app(prog_name="provisor")
    except ProvisorError as error:
        from provisor.report.text import printable

        # Messages quote the user's files, and a control character in one must not reach the terminal.
        typer.echo("\n".join(map(printable, f"error: {error}".expandtabs().split("\n"))), err=True)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    finally:
        gc.freeze()  # or Python would walk every object several times as it exits
