"""`provisor sandbox`: start and end a local control plane."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from provisor.sandbox.folder import Folder

app = typer.Typer(
    help="Run a real control plane on this machine, with simulated nodes.", no_args_is_help=True
)

Directory = Annotated[
    Path, typer.Option("--dir", metavar="DIR", help="Where the sandbox keeps its files and logs.")
]


@app.command()
def up(
    directory: Directory,
    catalog: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The fake cloud's Catalog, instead of the built-in one."),
    ] = None,
    no_operator: Annotated[bool, typer.Option("--no-operator", help="Leave `provisor run` to you.")] = False,
) -> None:
    """Start a sandbox and print the shell lines that point kubectl and helm at it.

    Use it as: eval "$(provisor sandbox up --dir DIR)"
    """
    from provisor.sandbox.errors import require_extra

    require_extra()
    from provisor.sandbox.cluster import Sandbox

    if catalog:
        from provisor.api.files import load_catalog

        # A bad file is reported now, and as bad input, not later from the operator's log.
        load_catalog(catalog)
    typer.echo("Starting the control plane...", err=True)
    with Sandbox(directory) as sandbox:
        typer.echo("Starting provisor. Its first start compiles the solver...", err=True)
        sandbox.start_provisor(catalog, operator=not no_operator)
        sandbox.keep()
    print_access(sandbox.folder)


@app.command()
def down(directory: Directory) -> None:
    """End a sandbox and delete its cluster. The logs stay."""
    from provisor.sandbox.errors import require_extra

    require_extra()
    from provisor.sandbox.folder import Folder

    folder = Folder(directory.expanduser().resolve())
    ended = folder.clear()
    typer.echo(
        f"The sandbox in {folder.root} is down." if ended else f"No sandbox runs in {folder.root}.", err=True
    )


def print_access(folder: "Folder") -> None:
    typer.echo(f"export KUBECONFIG={shlex.quote(str(folder.kubeconfig))}")
    typer.echo(f'export PATH={shlex.quote(str(folder.tools))}:"$PATH"')
    typer.echo(f"Ready. End it with: provisor sandbox down --dir {shlex.quote(str(folder.root))}", err=True)
