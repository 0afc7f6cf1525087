"""Free what provisor holds, with no operator running: what it put on pods and on nodes.

It works on objects as they are stored, so that one which the model cannot read is freed too.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from provisor.api.gate_webhook import policy_manifests
from provisor.controller.patches import deletion_cost, guarded, reattaching
from provisor.kube import Body, Client, Conflict, Kind, KubeError, NotFound, kinds
from provisor.model import keys

Edit = Callable[[Body], Body | None]  # the merge patch that an object needs, if any

_THREADS = 8
_TRIES = 10


@dataclass
class Edited:
    names: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def edit_each(
    client: Client, kind: Kind, bodies: Iterable[Body], edit: Edit, *, dry_run: bool = False
) -> Edited:
    """Patch each object that needs it. One that fails does not stop the rest."""
    edited = Edited()

    def edit_one(body: Body) -> None:
        name, namespace = body["metadata"]["name"], body["metadata"].get("namespace")
        try:
            if dry_run or _patch(client, kind, body, edit):
                edited.names.append(f"{namespace}/{name}" if namespace else name)
        except KubeError as error:
            edited.errors.append(str(error))

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(edit_one, filter(edit, bodies)))
    edited.names.sort()
    return edited


def _patch(client: Client, kind: Kind, body: Body | None, edit: Edit, tries: int = _TRIES) -> bool:
    if body is None or not (patch := edit(body)):
        return False
    metadata = body["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    try:
        client.patch(kind, name, guarded(patch, metadata["resourceVersion"]), namespace)
    except NotFound:
        return False
    except Conflict:
        if tries == 1:
            raise
        return _patch(client, kind, client.find(kind, name, namespace), edit, tries - 1)
    return True


def ungate_pods(client: Client, *, dry_run: bool = False) -> Edited:
    return edit_each(
        client, kinds.POD, client.list(kinds.POD, fields="spec.nodeName="), _ungated, dry_run=dry_run
    )


def restore_pods(client: Client, *, dry_run: bool = False) -> Edited:
    """Give detached pods back to their ReplicaSets, and remove the deletion costs that are ours."""
    return edit_each(client, kinds.POD, client.list(kinds.POD), _restored, dry_run=dry_run)


def open_nodes(client: Client, *, dry_run: bool = False) -> Edited:
    return edit_each(client, kinds.NODE, client.list(kinds.NODE), _opened, dry_run=dry_run)


def _ungated(pod: Body) -> Body | None:
    gates = pod["spec"].get("schedulingGates") or []
    others = [gate for gate in gates if gate["name"] != keys.GANG_GATE]
    return None if others == gates else {"spec": {"schedulingGates": others}}


def _restored(pod: Body) -> Body | None:
    notes = pod["metadata"].get("annotations") or {}
    patch = reattaching(notes[keys.DETACHED]) if keys.DETACHED in notes else {"metadata": {"annotations": {}}}
    if keys.OUR_DELETION_COST in notes:
        ours = notes.get(keys.DELETION_COST) == notes[keys.OUR_DELETION_COST]
        removed = deletion_cost(0)["metadata"]["annotations"] if ours else {keys.OUR_DELETION_COST: None}
        patch["metadata"]["annotations"] |= removed
    return patch if patch["metadata"]["annotations"] else None


def _opened(node: Body) -> Body | None:
    metadata: Body = {}
    spec: Body = {}
    taints = node["spec"].get("taints") or []
    if (others := [each for each in taints if each["key"] not in keys.OUR_TAINTS]) != taints:
        spec["taints"] = others
    if keys.CORDONED in node["metadata"].get("annotations", {}):
        spec["unschedulable"], metadata["annotations"] = False, {keys.CORDONED: None}
    if node["metadata"].get("labels", {}).get(keys.EXCLUDE_FROM_BALANCERS) == "provisor":
        metadata["labels"] = {keys.EXCLUDE_FROM_BALANCERS: None}
    return {"metadata": metadata, "spec": spec} if metadata or spec else None


def gate_rules(client: Client) -> list[tuple[Kind, str]]:
    """The admission rules that add our gate, whatever their installer named them."""
    hooks = [
        (kinds.MUTATING_WEBHOOK_CONFIGURATION, each["metadata"]["name"])
        for each in client.list(kinds.MUTATING_WEBHOOK_CONFIGURATION)
        if {hook["name"] for hook in each.get("webhooks") or ()} == {f"gang.{keys.GROUP}"}
    ]
    versions = (replace(kinds.MUTATING_ADMISSION_POLICY, version=each) for each in kinds.POLICY_VERSIONS)
    if (policy := next(filter(client.serves, versions), None)) is None:
        return hooks
    binding = replace(kinds.MUTATING_ADMISSION_POLICY_BINDING, version=policy.version)
    ours = policy_manifests("")[0]["spec"]["mutations"]
    policies = [
        each["metadata"]["name"] for each in client.list(policy) if each["spec"].get("mutations") == ours
    ]
    bindings = [
        (binding, each["metadata"]["name"])
        for each in client.list(binding)
        if each["spec"].get("policyName") in policies
    ]
    return [*hooks, *bindings, *((policy, name) for name in policies)]
