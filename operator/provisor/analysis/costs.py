"""Who the bill is for: each node's price, split among its pods by what they request, and the rest as idle."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from provisor.model import keys
from provisor.model.billing import Spend, committed, coverage
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.offerings import place_of, price_of
from provisor.model.pods import Pod
from provisor.model.resources import CPU, DEVICES, MEMORY, MICROS, Resources, is_accelerator, micros
from provisor.model.snapshot import Snapshot
from provisor.model.values import EMPTY, Value
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.state import Cluster, bill

NONE = "(none)"
_POOL_LABELS = (keys.PROVISIONER, "karpenter.sh/nodepool", "karpenter.sh/provisioner-name")

Namer = Callable[[Pod, Node], str]


class Billed(Value, frozen=True):
    """Something that is paid for: a Node, or a Machine whose Node has not joined or is gone."""

    name: str
    choice: Choice  # at today's price
    node: Node | None
    priced: bool = True


class Row(Value, frozen=True):
    name: str
    cost: float
    pods: int
    requests: Resources


class Costs(Value, frozen=True):
    """Per hour. The rows and `idle` add up to `total`."""

    rows: tuple[Row, ...]  # dearest first
    idle: float
    total: float
    unpriced: tuple[str, ...]  # nodes that are in no sum
    prepaid: float = 0.0  # the commitments of savings plans, which are part of the total


def billed(cluster: Cluster) -> Iterator[Billed]:
    for name, node in sorted(cluster.nodes.items()):
        if (machine := cluster.machine_of(name)) and machine.price:
            yield Billed(name, bill.choice_of(cluster, machine), node)
        else:
            price = price_of(cluster.snapshot.catalogs.values(), place := place_of(node.labels))
            stated = price is not None or place[2] == keys.RESERVED_CAPACITY
            yield Billed(name, Choice(*place, price or 0.0), node, stated)
    for machine in cluster.machines.values():
        if machine.status.launched and not cluster.node_of(machine) and not cluster.has_ended(machine):
            yield Billed(machine.name, bill.choice_of(cluster, machine), None)


def costs(snapshot: Snapshot, name_of: Namer) -> Costs:
    cluster, plans = Cluster(snapshot), snapshot.settings.savings_plans
    everything = list(billed(cluster))
    spend = Spend.of(each.choice for each in everything)
    # Savings plans make every on-demand node cheaper alike. What they cover and nothing uses is idle.
    covered, listed = coverage(plans), spend.on_demand / MICROS
    rate = (committed(plans) + max(0.0, listed - covered)) / max(listed, covered) if covered else 1.0
    amounts, members = Counter[str](), defaultdict(list)
    for each in everything:
        if each.node and each.priced:
            price = micros(each.choice.price * (rate if each.choice.capacity_type == keys.ON_DEMAND else 1))
            pods, reached, given = cluster.pods_on(each.name), 0.0, 0
            for pod, share in zip(pods, _shares(each.node, pods), strict=True):
                # Running sums are rounded, so that a full node's parts are exactly its price.
                reached += share
                part, name = min(price, round(price * reached)) - given, name_of(pod, each.node) or NONE
                amounts[name] += part
                members[name].append(pod.spec.requests)
                given += part
    rows = (
        Row(name, amounts[name] / MICROS, len(members[name]), Resources.total(members[name]).lasting())
        for name in sorted(members, key=lambda name: (-amounts[name], name))
    )
    total = max(micros(spend.bill(plans)), amounts.total())
    unpriced = tuple(each.name for each in everything if not each.priced)
    return Costs(tuple(rows), (total - amounts.total()) / MICROS, total / MICROS, unpriced, committed(plans))


def _shares(node: Node, pods: Sequence[Pod]) -> list[float]:
    """Each pod's largest share of any resource, scaled down where those come to more than the node."""
    room = [
        (name, size)
        for name, size in node.allocatable.items()
        if name in (CPU, MEMORY) or is_accelerator(name) or name.endswith(DEVICES)
    ]
    shares = [max((pod.spec.requests[name] / size for name, size in room), default=0.0) for pod in pods]
    whole = max(1.0, sum(shares))
    return [share / whole for share in shares]


def by_namespace(pod: Pod, node: Node) -> str:
    return pod.namespace


def by_provisioner(pod: Pod, node: Node) -> str:
    return next(filter(None, map(node.labels.get, _POOL_LABELS)), "")


def by_label(snapshot: Snapshot, key: str) -> Namer:
    """A pod that lacks the label has that of its namespace."""
    return lambda pod, _: pod.labels.get(key) or snapshot.namespaces.get(pod.namespace, EMPTY).get(key, "")


def by_queue(snapshot: Snapshot) -> Namer:
    tree = Hierarchy(snapshot.queues)
    queues = {(each.namespace, each.name): each.queue for each in snapshot.groups}
    return lambda pod, _: (
        queues.get((pod.namespace, pod.group or pod.provisioning_request)) or tree.charged_for(pod)
    )
