"""Free what provisor holds, with no operator running: gates on pods, taints and cordons on nodes.

It works on objects as they are stored, so that one which the model cannot read is freed too.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from provisor.api.gate_webhook import policy_manifests
from provisor.controller.patches import guarded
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


def open_nodes(client: Client, *, dry_run: bool = False) -> Edited:
    return edit_each(client, kinds.NODE, client.list(kinds.NODE), _opened, dry_run=dry_run)


def _ungated(pod: Body) -> Body | None:
    gates = pod["spec"].get("schedulingGates") or []
    others = [gate for gate in gates if gate["name"] != keys.GANG_GATE]
    return None if others == gates else {"spec": {"schedulingGates": others}}


def _opened(node: Body) -> Body | None:
    metadata: Body = {}
    spec: Body = {}
    taints = node["spec"].get("taints") or []
    if (others := [each for each in taints if each["key"] not in (keys.RESERVED, keys.DISRUPTED)]) != taints:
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
    if not client.serves(kinds.MUTATING_ADMISSION_POLICY):
        return hooks
    ours = policy_manifests("")[0]["spec"]["mutations"]
    policies = [
        each["metadata"]["name"]
        for each in client.list(kinds.MUTATING_ADMISSION_POLICY)
        if each["spec"].get("mutations") == ours
    ]
    bindings = [
        (kinds.MUTATING_ADMISSION_POLICY_BINDING, each["metadata"]["name"])
        for each in client.list(kinds.MUTATING_ADMISSION_POLICY_BINDING)
        if each["spec"].get("policyName") in policies
    ]
    return [*hooks, *bindings, *((kinds.MUTATING_ADMISSION_POLICY, name) for name in policies)]
