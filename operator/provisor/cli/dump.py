"""`provisor dump`: capture a cluster as a file that is safe to share."""

import time
from collections import Counter
from enum import StrEnum
from typing import Annotated

import typer

from provisor.cli import options, providers


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


def dump(
    kubeconfig: providers.Kubeconfig = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="JSON reads much faster.")] = Format.JSON,
) -> None:
    """Write all that plan and cost read from the cluster, without environments, commands or Secrets."""
    from provisor.api.files import dumps
    from provisor.api.files.redaction import redacted
    from provisor.api.files.yaml_files import write_yaml
    from provisor.controller.dump import capture
    from provisor.kube import Client
    from provisor.report.text import counted, json_text

    found = capture(Client.connect(kubeconfig))
    items = [redacted((each.group, each.kind), each.body) for each in found.documents]
    # A Deployment keeps its earlier revisions, which stand for no pod.
    items = [each for each in items if each["kind"] != "ReplicaSet" or each["spec"].get("replicas") != 0]
    whole = {"apiVersion": "v1", "kind": "List", "items": [dumps.info(time.time(), found.forbidden), *items]}
    options.write(json_text(whole) if output == Format.JSON else write_yaml([whole]).rstrip())
    if found.missing:
        options.notify([f"left out, as the cluster does not have them: {', '.join(found.missing)}"])
    if found.forbidden:
        options.notify([f"you may not list {', '.join(found.forbidden)}, so the dump lacks them"], "warning")
    counts = Counter(each["kind"] for each in items)
    others = counted(len(items) - counts["Node"] - counts["Pod"], "other object")
    options.notify([f"wrote {counted(counts['Node'], 'node')}, {counted(counts['Pod'], 'pod')} and {others}"])
