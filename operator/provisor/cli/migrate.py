"""`provisor import`: turn another autoscaler's resources into ours."""

import json
from collections import Counter
from typing import Annotated

import typer

from provisor.cli import options
from provisor.model.errors import InvalidInput
from provisor.report.text import counted, table

app = typer.Typer(no_args_is_help=True, help="Turn another autoscaler's resources into Provisioners.")


@app.command()
def karpenter(
    files: options.Files,
    instance_profile: Annotated[
        str, typer.Option(metavar="NAME", help="The IAM instance profile to use in place of a class's role.")
    ] = "",
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Import only this pool; repeatable.")
    ] = None,
) -> None:
    """Write Provisioners for NodePools, EC2NodeClasses and old Provisioners.

    What became of each field goes to standard error. The exit status is 1 if any is unsupported.
    """
    from provisor.api.entries import name_of
    from provisor.api.files import gather
    from provisor.api.files.yaml_files import write_yaml
    from provisor.api.karpenter import POOLS, Options, Outcome, convert
    from provisor.cloud.ec2.spec import read_spec

    # The user would otherwise learn of a refusal only from the Ready condition.
    check = Options(instance_profile, lambda provider: read_spec(json.dumps(provider, sort_keys=True)))
    found = gather(files)
    names = {name_of(kind, each.raw).name for kind in POOLS for each in found[kind]}
    if unknown := sorted({*(pool or ())} - names):
        fix = f"use one of {', '.join(sorted(names))}" if names else "add the NodePools to it"
        raise InvalidInput(field="--pool", cause=f"the input has no pool {unknown[0]!r}", fix=fix)
    for kind in POOLS if pool else ():
        found[kind] = [each for each in found[kind] if name_of(kind, each.raw).name in (pool or ())]
    imported = convert(found, check)
    if not imported.findings:
        fix = "give the output of kubectl get nodepools,ec2nodeclasses -o yaml"
        raise InvalidInput(cause="the input has none of Karpenter's resources", fix=fix)
    options.write(write_yaml(imported.manifests).removesuffix("\n"))
    rows = ((each.source, each.field, each.outcome, each.note) for each in imported.findings)
    typer.echo(table(("object", "field", "outcome", "note"), rows), err=True)
    outcomes = Counter(each.outcome for each in imported.findings)
    tally = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in Outcome)
    typer.echo(f"\n{counted(len(imported.manifests), 'Provisioner')} written. Fields: {tally}.", err=True)
    if outcomes[Outcome.UNSUPPORTED] or not imported.manifests:
        raise typer.Exit(1)
