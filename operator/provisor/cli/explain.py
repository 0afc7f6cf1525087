"""`provisor explain`: why a pod, job, group or queue waits, or a node stays."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from provisor.cli import options, providers
from provisor.cli.live import with_flags
from provisor.model.errors import InvalidInput
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot

if TYPE_CHECKING:
    from provisor.kube import Client

_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("podgroup", "podgroups", "pg", "ppg"), "podgroup"),
    **dict.fromkeys(("node", "nodes", "no", "machine", "machines", "pvm"), "node"),
    **dict.fromkeys(("queue", "queues", "pq", "q"), "queue"),
}
_FORMS = "pod/NAME, job/NAME, deployment/NAME, podgroup/NAME, queue/NAME, node/NAME or machine/NAME"


def explain(
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help=f"{_FORMS}.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Manifests, as for `plan`. With none, the live cluster."),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NS", help="By default, as for kubectl.")
    ] = "",
    catalog: options.CatalogFile = None,
    overcommit_factor: options.OvercommitFactors = None,
    max_machines: options.MaxMachines = None,
    max_cost_per_hour: options.MaxCostPerHour = None,
    savings_plan: options.SavingsPlans = None,
    priority_cutoff: options.PriorityCutoff = options.DEFAULT_CUTOFF,
    pay_for_preferences: options.PayForPreferences = False,
    kubeconfig: providers.Kubeconfig = None,
    provider: providers.ProviderName = "",
    provider_option: providers.ProviderOptions = None,
    cluster_name: providers.ClusterName = "",
    region: providers.Region = "",
) -> None:
    """Say why a pod, job, group or queue waits, or a node stays.

    On a live cluster, what no flag sets is taken from the running operator.
    """
    kind, workloads, name = _subject(subject)
    settings = options.settings(
        overcommit=overcommit_factor,
        pay_for_preferences=pay_for_preferences,
        priority_cutoff=priority_cutoff,
        max_machines=max_machines,
        max_cost=max_cost_per_hour,
        savings_plans=savings_plan,
    )
    if files:
        from provisor.api.files import load

        loaded = load(files, catalog, settings)
        options.notify(loaded.notices)
        options.notify(loaded.warnings, "warning")
        snapshot, subjects, namespace = loaded.snapshot, loaded.subjects, namespace or "default"
    else:
        from provisor.controller.read_subjects import read_subjects
        from provisor.kube import Client

        client = Client.connect(kubeconfig)
        namespace = namespace or client.namespace
        subjects = tuple(read_subjects(client, workloads, namespace, name))
        cloud = {
            "catalog": catalog,
            "options": provider_option,
            "cluster_name": cluster_name,
            "region": region,
        }
        snapshot = _read_live(client, provider, cloud, settings)

    from provisor.analysis.explain import explain_group, explain_node, explain_pod
    from provisor.analysis.explain_queue import explain_queue
    from provisor.analysis.explain_workloads import explain_workload
    from provisor.cli.compiling import solver_for
    from provisor.report.explanation import describe

    with solver_for(len(snapshot.pods)):
        if workloads:
            explanation = explain_workload(snapshot, subjects, workloads, namespace, name)
        elif kind in ("node", "queue"):
            explanation = (explain_node if kind == "node" else explain_queue)(snapshot, name)
        else:
            explanation = (explain_pod if kind == "pod" else explain_group)(snapshot, namespace, name)
    options.write(describe(subject, explanation))


def _subject(text: str) -> tuple[str, list[tuple[str, str]], str]:
    """One of `_KINDS` or else the kinds of workload that may be meant, and the name."""
    from provisor.api.files.subjects import kinds_named

    written, _, name = text.partition("/")
    kind, workloads = _KINDS.get(written.lower().partition(".")[0], ""), kinds_named(written)
    if not (kind or workloads) or name in ("", ".", "..") or "/" in name:
        raise InvalidInput(cause=f"cannot explain {text!r}", fix=f"write {_FORMS}, with -n for the namespace")
    return kind, workloads, name


def _read_live(client: "Client", provider: str, cloud: dict[str, Any], asked: Settings) -> Snapshot:
    """The cluster as its operator sees it."""
    from provisor.controller.lease_settings import published
    from provisor.controller.read_cluster import read_snapshot

    settings = asked
    if leader := published(client):
        settings = with_flags(leader.settings, asked)
        provider = provider or leader.provider
        cloud = cloud | {
            "cluster_name": cloud["cluster_name"] or leader.cluster,
            "region": cloud["region"] or leader.region,
        }
    else:
        options.notify(["no operator's settings could be read from a Lease, so only the flags count"])
    opened = providers.open_provider(provider or "fake", client, read_only=True, **cloud)
    return read_snapshot(client, opened, settings)
