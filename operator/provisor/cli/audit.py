"""`provisor orphans` and `provisor iam-policy`: what we own in AWS, and what we may do there."""

import json
import re
from enum import StrEnum
from typing import Annotated

import typer

from provisor.cli.providers import Region
from provisor.model.errors import InvalidInput

_CLUSTER = ("--cluster-name", "--cluster")


class Mode(StrEnum):
    ACTIVE = "active"
    SHADOW = "shadow"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Ec2Only = Annotated[str, typer.Option("--provider", metavar="NAME", help="Only ec2 has this command.")]


def orphans(
    cluster: Annotated[str, typer.Option(*_CLUSTER, metavar="NAME", help="By default, every cluster.")] = "",
    region: Region = "",
    provider: Ec2Only = "ec2",
    output: Annotated[Format, typer.Option("--output", "-o", help="How it is written.")] = Format.TABLE,
) -> None:
    """List provisor's instances and launch templates, with AWS credentials alone. It deletes nothing.

    No cluster is asked, so those that are in use are listed too. After an uninstall there should be none.
    """
    from provisor.cloud.ec2.aws import Aws
    from provisor.cloud.ec2.inventory import inventory
    from provisor.report.text import table

    _check("--provider", provider, "ec2", "ec2")
    aws = Aws(region)
    found = inventory(aws, cluster)
    if output == Format.JSON:
        typer.echo(json.dumps(found, indent=2))
    elif tables := [
        table([*map(_heading, rows[0])], [[*e.values()] for e in rows]) for rows in found.values() if rows
    ]:
        typer.echo("\n\n".join(tables))
    else:
        typer.echo(
            f"provisor has no instance or launch template{cluster and ' for '}{cluster} in {aws.region}."
        )


def iam_policy(
    cluster: Annotated[str, typer.Option(*_CLUSTER, metavar="NAME", help="The EKS cluster.")],
    mode: Annotated[Mode, typer.Option(help="Shadow only reads.")] = Mode.ACTIVE,
    region: Annotated[str, typer.Option(metavar="NAME", help="By default, any.")] = "",
    account: Annotated[str, typer.Option(metavar="ID", help="By default, any.")] = "",
    node_role: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The role in an instance profile; repeatable.")
    ] = None,
    interruption_queue: Annotated[str, typer.Option(metavar="NAME", help="The SQS queue, or its URL.")] = "",
    image_parameter: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A spec.provider.image.parameter; repeatable.")
    ] = None,
    provider: Ec2Only = "ec2",
) -> None:
    """Print the least IAM policy that the ec2 provider needs."""
    from provisor.cloud.ec2.aws import check_region
    from provisor.cloud.ec2.iam import policy
    from provisor.cloud.ec2.spec import PARAMETER, ROLE
    from provisor.cloud.ec2.tags import check_cluster

    _check("--provider", provider, "ec2", "ec2")
    roles = tuple(_check("--node-role", each, ROLE, "a role's name or ARN") for each in node_role or ())
    paths = [
        _check("--image-parameter", each, PARAMETER, "a path such as /images/{arch}")
        for each in image_parameter or ()
    ]
    queue = _check(
        "--interruption-queue", interruption_queue, r"((https?://\S+/)?[\w.-]+)?", "a queue's name"
    )
    document = policy(
        check_cluster(cluster),
        active=mode == Mode.ACTIVE,
        region=check_region(region) if region else "*",
        account=_check("--account", account, "([0-9]{12})?", "its 12 digits") or "*",
        node_roles=roles or ("*",),
        queue=queue.rpartition("/")[2],
        image_parameters=tuple(re.sub(r"\{\w+\}", "*", path) for path in paths),
    )
    typer.echo(json.dumps(document, indent=2))
    if mode == Mode.ACTIVE and not roles:
        typer.echo("notice: this lets provisor give instances any role; narrow it with --node-role", err=True)
    if mode == Mode.ACTIVE and not queue:
        typer.echo("notice: this allows no queue; to read spot warnings, add --interruption-queue", err=True)


def _check(flag: str, value: str, pattern: str, wanted: str) -> str:
    # In a policy, a stray * or ${...} would widen it.
    if not re.fullmatch(pattern, value):
        raise InvalidInput(field=flag, cause=f"{value!r} is not allowed", fix=f"give {wanted}")
    return value


def _heading(key: str) -> str:
    return re.sub("(?=[A-Z])", "-", key).upper()
