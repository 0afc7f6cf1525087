"""What could go wrong in the cluster that a plan leaves, though it breaks no rule."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from provisor.model import keys
from provisor.model.outcomes import workload_of
from provisor.model.plan import NewMachine, Placement, Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Code
from provisor.model.resources import CPU, MEMORY
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import Value

_LARGE_SHARE, _MANY_PODS = 0.4, 10
CATEGORY, BURSTABLE = "karpenter.k8s.aws/instance-category", "t"
Placed = Sequence[tuple[Pod, str]]  # each pod with its node
Nodes = Mapping[str, Mapping[str, str]]  # labels, by name


class Risk(Value, frozen=True):
    code: str
    subject: str
    message: str


def risks(snapshot: Snapshot, decision: Decision) -> list[Risk]:
    plan = decision.plan
    nodes: dict[str, Mapping[str, str]] = {node.name: node.labels for node in snapshot.nodes}
    for machine in plan.machines:
        choice = machine.choices[0]
        kind = snapshot.catalogs[machine.provisioner].by_name[choice.instance_type]
        nodes[machine.name] = {**kind.labels, keys.ZONE: choice.zone}
    planned = {**decision.held, **{each.pod.uid: each.node for each in plan.placements}}
    living = (pod for pod in snapshot.pods if pod.deleted is None and not (pod.finished or pod.tied_to_node))
    placed = [(pod, node) for pod in living if (node := planned.get(pod.uid, pod.node))]
    return [
        *_gathered(snapshot, placed, nodes),
        *_large_nodes(placed),
        *_without_requests(snapshot, placed),
        *_of_machines(plan, nodes),
        *(
            Risk(Code.HEADROOM_SHORT, name, f"its headroom or minimum is short of {short}")
            for name, short in sorted(plan.short.items())
        ),
    ]


def risks_after(snapshot: Snapshot, machines: Sequence[NewMachine], moves: Sequence[Placement]) -> list[Risk]:
    """Those of the cluster once some of its running pods have moved."""
    return risks(snapshot, Decision(plan=Plan(machines=tuple(machines), placements=tuple(moves))))


def _subject(snapshot: Snapshot, pod: Pod) -> str:
    workload = snapshot.workloads.get(workload_of(pod))
    return f"{pod.namespace}/{workload.deployment.name if workload else (pod.owner or pod).name}"


def _gathered(snapshot: Snapshot, placed: Placed, nodes: Nodes) -> list[Risk]:
    homes, found = defaultdict(list), []
    for pod, node in placed:
        if pod.is_replica:
            homes[_subject(snapshot, pod)].append(node)
    for subject, own in sorted(homes.items()):
        zones = {nodes.get(node, {}).get(keys.ZONE, "") for node in own}
        if len(own) > len(set(own)) == 1:
            found.append(Risk(Code.ONE_NODE, subject, f"all {len(own)} replicas are on {own[0]}"))
        if len(own) > len(zones) == 1 and all(zones):
            found.append(Risk(Code.ONE_ZONE, subject, f"all {len(own)} replicas are in {zones.pop()}"))
    return sorted(found, key=lambda risk: risk.code)


def _large_nodes(placed: Placed) -> Iterator[Risk]:
    for node, pods in sorted(Counter(node for _, node in placed).items()):
        if pods >= _MANY_PODS and pods > _LARGE_SHARE * len(placed):
            yield Risk(Code.LARGE_NODE, node, f"it runs {pods:,} of all {len(placed):,} pods")


def _without_requests(snapshot: Snapshot, placed: Placed) -> Iterator[Risk]:
    lacking = {
        _subject(snapshot, pod): " or ".join(name for name in (CPU, MEMORY) if not pod.spec.requests[name])
        for pod, _ in placed
        if not (CPU in pod.spec.requests and MEMORY in pod.spec.requests)
    }
    for subject, names in sorted(lacking.items()):
        yield Risk(Code.NO_REQUESTS, subject, f"it requests no {names}, so none is bought or kept for it")


def _of_machines(plan: Plan, nodes: Nodes) -> Iterator[Risk]:
    burstable = {
        m.choices[0].instance_type for m in plan.machines if nodes[m.name].get(CATEGORY) == BURSTABLE
    }
    for name in sorted(burstable):
        yield Risk(
            Code.BURSTABLE,
            name,
            "it sustains only a part of its CPU; leave the category t out of the Provisioner",
        )
    architectures = sorted({labels[keys.ARCH] for labels in nodes.values() if keys.ARCH in labels})
    owners = {machine.name: machine.provisioner for machine in plan.machines if len(architectures) > 1}
    unsure = (each for each in plan.placements if each.node in owners and not _names_architecture(each.pod))
    for name in sorted({owners[each.node] for each in unsure}):
        message = (
            f"the nodes are {' and '.join(architectures)}, so pods that select none need images for each"
        )
        yield Risk(Code.MIXED_ARCHITECTURES, name, message)


def _names_architecture(pod: Pod) -> bool:
    rules = (rule.key for term in pod.spec.node_terms for rule in term.labels)
    return keys.ARCH in (keys.ALIASES.get(key, key) for key in (*pod.spec.node_selector, *rules))
