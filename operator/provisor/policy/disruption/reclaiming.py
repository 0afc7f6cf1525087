"""Let pods leave by themselves: keep new pods off the nodes that we want back, and shrink there first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from provisor.model import keys
from provisor.model.machines import Phase
from provisor.model.memo import Activity, ReclaimMemo, SelectionMemo
from provisor.model.reasons import Code
from provisor.model.resources import Resources
from provisor.policy.disruption import deletion_costs
from provisor.policy.disruption.candidates import Candidate, candidates
from provisor.policy.provisioning import trickle
from provisor.policy.state import Changes, Cluster, Nominations, taints

_ROUND_SECONDS = 15.0
_BURST, _BURST_SECONDS = 100, 600.0  # pods that wait for their Machines, and how long costs wait for them
_FEWEST_OPEN = 2  # nodes of a Provisioner that keep no taint, so that replicas can still be apart
_FULL = 0.85  # of its fullest resource, from which a node is not worth avoiding
# Such a node will not go however few pods it has, so it had better be used.
_KEPT = {
    Code.DO_NOT_DISRUPT,
    Code.NO_CONTROLLER,
    Code.LAST_REPLICA,
    Code.NOT_SAFE_TO_EVICT,
    Code.KEEPS_HEADROOM,
    Code.RUNNING_GANG,
    Code.HELD_FOR_GANG,
}


def reclaim(
    cluster: Cluster,
    nominations: Nominations,
    changes: Changes,
    activity: Mapping[str, Activity],
    selection: SelectionMemo,
) -> ReclaimMemo:
    """Bring the soft taints and the deletion costs up to date, at most once in a round."""
    memo, inputs = cluster.snapshot.memo.reclaim, selection.inputs
    unchanged = inputs is not None and inputs == memo.inputs
    if selection.outdated == memo.outdated and (unchanged or cluster.now < memo.at + _ROUND_SECONDS):
        # A gang's pods go where they are nominated, so for those alone the next decision is soon enough.
        if not unchanged and any(not (pod.group or pod.tied_to_node) for pod in cluster.snapshot.pods):
            changes.wake_by(memo.at + _ROUND_SECONDS)
        return memo
    kept = {name for name, reason in selection.stays.items() if reason.code in _KEPT}
    nodes = [each for each in candidates(cluster, activity) if each.machine.status.phase == Phase.READY]
    ranked = sorted(
        (
            each
            for each in nodes
            if _may_go(each, selection.outdated)
            and each.name not in kept
            and cluster.now >= trickle.fills_by(cluster, each.machine)
        ),
        key=lambda each: (not each.leaving, each.name not in selection.outdated, each.load, each.name),
    )
    wanted = _wanted_back(nodes, ranked, selection.outdated)
    for each in nodes:
        node = cluster.nodes[each.name]
        changes.put_node(
            taints.tainted(node, taints.RECLAIMING_TAINT)
            if each.name in wanted
            else taints.untainted(node, keys.RECLAIMING)
        )
    ranked.sort(key=lambda each: not (each.leaving or each.name in wanted))
    # The order will be another once a burst's nodes are there, and its own writes are more urgent.
    burst_since = (memo.burst_since or cluster.now) if len(nominations.hosts) > _BURST else None
    in_burst = burst_since is not None and cluster.now < burst_since + _BURST_SECONDS
    settled = not cluster.settings.steering or (
        not in_burst and deletion_costs.steer(cluster, changes, [each.name for each in ranked])
    )
    if not settled:
        changes.wake_by(cluster.now + _ROUND_SECONDS)
    # If a taint is not written the cluster will look the same, and it must be asked for again.
    settled &= all(
        cluster.nodes[each.name].taints == cluster.stored_nodes[each.name].taints for each in nodes
    )
    return ReclaimMemo(inputs if settled else None, cluster.now, selection.outdated, burst_since)


def _may_go(node: Candidate, outdated: Collection[str]) -> bool:
    policy = node.provisioner.disruption
    paused = node.cluster.settings.paused or policy.paused or node.provisioner.problem
    return not paused and (policy.consolidate_after is not None or node.name in outdated)


def _wanted_back(
    nodes: Sequence[Candidate], ranked: Sequence[Candidate], outdated: Collection[str]
) -> set[str]:
    """The outdated nodes, and the first of the others for as long as the rest have room for their pods."""
    wanted = {each.name for each in ranked if each.name in outdated}
    staying = [each for each in nodes if not (each.leaving or each.name in wanted)]
    free: dict[str, Resources] = defaultdict(Resources)
    for each in staying:
        free[each.provisioner.name] += each.free
    counts = Counter(each.provisioner.name for each in staying)
    zones = Counter((each.provisioner.name, each.launched.zone) for each in staying)
    for each in ranked:
        owner, zone = each.provisioner.name, (each.provisioner.name, each.launched.zone)
        if each.leaving or each.name in wanted or each.fill >= _FULL:
            continue
        asked = Resources.total(pod.spec.requests for pod in each.pods)
        others = free[owner] - each.free
        if not each.pods or (counts[owner] > _FEWEST_OPEN and zones[zone] > 1 and not asked.beyond(others)):
            wanted.add(each.name)
            free[owner] = others - asked
            counts[owner] -= 1
            zones[zone] -= 1
    return wanted
