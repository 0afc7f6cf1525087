"""Tell each Deployment's ReplicaSet which pods to delete first, should it shrink or be rolled."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil

from provisor.model import keys
from provisor.model.actions import SetDeletionCost
from provisor.model.pods import Pod
from provisor.policy.state import Changes, Cluster
from provisor.policy.state.pod_index import Pods

_MOST_WRITES = 200  # in one round
_STEP = 1024  # between new costs, so that later ones fit in between
_LOWEST = -(2**30)
_UNMARKED = 1 / 3  # of the pods, the last to go, which need no cost
_SKEW_SHARE = 4  # Without a spread of their own, zones may differ by one pod in this many.


def steer(cluster: Cluster, changes: Changes, ranked: Sequence[str]) -> bool:
    """`ranked` are the nodes that may go, the most wanted first. Returns whether every cost is right."""
    ranks, writes = {name: rank for rank, name in enumerate(ranked)}, list[SetDeletionCost]()
    zones = {name: node.labels.get(keys.ZONE) for name, node in cluster.nodes.items()}
    for workload in cluster.snapshot.workloads:
        pods = cluster.replicas_of(workload)
        # Only the order of its own nodes matters, and that changes less often than their ranks.
        nodes = pods.kept(_nodes_of)
        inputs = sorted(ranks.keys() & nodes, key=ranks.__getitem__), [zones.get(node) for node in nodes]
        writes += pods.kept_while("deletion costs", inputs, partial(_writes, cluster, pods, ranks))
        if len(writes) >= _MOST_WRITES:
            break
    for write in writes:
        changes.act(write)
    return not writes


def _nodes_of(pods: Pods) -> list[str]:
    return list({pod.node: None for pod in pods if pod.node})


def _writes(cluster: Cluster, replicas: Pods, ranks: Mapping[str, int]) -> list[SetDeletionCost]:
    pods = [pod for pod in replicas if pod.node and not pod.detached]
    steered = len({pod.node for pod in pods}) > 1 and any(pod.node in ranks for pod in pods)
    # A user's own value is never written over, and ours would outrank it on the other pods.
    if steered and not any(pod.has_deletion_cost for pod in pods):
        order = deletion_order(cluster, pods, ranks)
        costs = dict(zip(order, _costs(order), strict=True))
    else:
        costs = dict.fromkeys(pods, 0)
    return [SetDeletionCost(pod, cost) for pod, cost in costs.items() if cost != pod.our_deletion_cost]


def deletion_order(cluster: Cluster, pods: Sequence[Pod], ranks: Mapping[str, int]) -> list[Pod]:
    """The first to go first. Wherever it is cut, the zones are within their skew, or no worse than now."""

    def rank(pod: Pod) -> tuple[int, str, int, str]:
        return ranks.get(pod.node, len(ranks)), pod.node, pod.our_deletion_cost, pod.uid

    zones: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted(pods, key=rank, reverse=True):
        node = cluster.nodes.get(pod.node)
        zones[node.labels.get(keys.ZONE, "") if node else ""].append(pod)
    for queue in zones.values() if len(zones) == 1 else ():
        # The last two are on different nodes, as two zones would have seen to.
        queue.insert(1, queue.pop(next((at for at, pod in enumerate(queue) if pod.node != queue[0].node), 1)))
    order = []
    own = min((each.max_skew for each in pods[0].spec.spreads if each.key == keys.ZONE), default=0)
    for left in range(len(pods), 0, -1):
        counts = [len(queue) for queue in zones.values()]
        skew = own or max(1, (left - 1) // _SKEW_SHARE)
        least = min(min(counts) + 1, max(counts) - skew + 1)
        # No zone loses its last pod while another has two.
        fewest = max(least, min(2, max(counts)))
        able = [queue for queue in zones.values() if len(queue) >= fewest]
        order.append(min(able, key=lambda queue: rank(queue[-1])).pop())
    return order


def _costs(order: Sequence[Pod]) -> list[int]:
    """Rising costs for pods in this order, with as many of their present ones as can stay."""
    marked = len(order) - ceil(len(order) * _UNMARKED)
    costs = [pod.our_deletion_cost for pod in order[:marked]]
    anchors = [*_longest_rising(costs), marked]
    costs.append(0)
    for before, after in zip([-1, *anchors], anchors, strict=False):
        step = _STEP if before < 0 else (costs[after] - costs[before]) // (after - before)
        costs[before + 1 : after] = (costs[after] - step * (after - at) for at in range(before + 1, after))
        if step == 0 or costs[0] < _LOWEST:
            costs = [-_STEP * (marked - at) for at in range(marked)]
            break
    # A pod among the last may keep a cost that is above all of the others'.
    floor = costs[marked - 1] if marked else _LOWEST
    return [
        *costs[:marked],
        *(pod.our_deletion_cost * (pod.our_deletion_cost > floor) for pod in order[marked:]),
    ]


def _longest_rising(costs: Sequence[int]) -> list[int]:
    """The indexes of a longest strictly rising run among the costs that are set."""
    tails: list[int] = []
    earlier: dict[int, int] = {}
    for at, cost in enumerate(costs):
        if cost < 0:
            length = bisect_left(tails, cost, key=costs.__getitem__)
            earlier[at] = tails[length - 1] if length else -1
            tails[length : length + 1] = [at]
    run = tails[-1:]
    while run and earlier[run[-1]] >= 0:
        run.append(earlier[run[-1]])
    return run[::-1]
