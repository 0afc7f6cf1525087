"""Let a gang's pods go to the room that was kept for them."""

from collections import defaultdict

from provisor.model import keys
from provisor.model.actions import NominatePod, SteerPod
from provisor.model.pods import Pod
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.gangs import uniform
from provisor.policy.gangs.group import GroupState
from provisor.policy.gangs.members import is_gated
from provisor.policy.provisioning.ordering import after_choosier, has_topology_rules, takes_turns
from provisor.policy.state import Changes, Cluster, Nominations, hosts


def _domain_selector(state: GroupState) -> FrozenMap[str]:
    """The node selector that keeps a gang in its domain.

    It can never be changed again, so it neither names a host, which may die, nor makes a preference a rule.
    """
    group = state.group
    if state.domain and group.topology_required and group.topology_key != keys.HOSTNAME:
        return FrozenMap({group.topology_key: state.domain})
    return EMPTY


def _nominated_node(cluster: Cluster, nominations: Nominations, state: GroupState, pod: Pod) -> str:
    """What a pod's `nominatedNodeName` should be."""
    host = nominations.hosts.get(pod.uid, "")
    # With no selector, only that field keeps the pod from a node outside its domain that has room.
    unpinned = state.domain and not _domain_selector(state) and host in cluster.stored_nodes
    return host if host and (hosts.is_open(cluster, host) or unpinned) else ""


def publish_nominations(
    cluster: Cluster, nominations: Nominations, changes: Changes, state: GroupState
) -> None:
    """Write the nominations of a group's gated pods where the scheduler honours them."""
    for pod in state.waiting:
        if is_gated(pod) and pod.nominated != (node := _nominated_node(cluster, nominations, state, pod)):
            changes.act(NominatePod(pod, node))


def are_published(cluster: Cluster, nominations: Nominations, state: GroupState) -> bool:
    """Whether the minimum's nominations are stored. Until then one pod could be given another's room."""
    gated = filter(is_gated, state.min_pods)
    return all(pod.nominated == _nominated_node(cluster, nominations, state, pod) for pod in gated)


def _after_choosier(cluster: Cluster, nominations: Nominations, state: GroupState) -> set[str]:
    """On an open node only its gate keeps a pod from a choosier one's devices, until that has been tried."""
    by_host: dict[str, list[Pod]] = defaultdict(list)
    for pod in (pod for pod in state.waiting if pod.counted):
        if is_gated(pod) and pod.uid in nominations.confirmed:
            by_host[nominations.hosts[pod.uid]].append(pod)
        elif not (pod.gates or pod.unschedulable):
            by_host[pod.nominated].append(pod)
    open_hosts = (host for host in by_host if host in cluster.nodes and hosts.is_open(cluster, host))
    return {uid for host in open_hosts for uid in after_choosier(by_host[host], cluster.nodes[host])}


def ungate(cluster: Cluster, nominations: Nominations, changes: Changes, state: GroupState) -> None:
    """Remove the gate of each pod whose room is ready. That also finishes a release after a crash."""
    selector, later = _domain_selector(state), _after_choosier(cluster, nominations, state)
    for pod in filter(is_gated, state.nominated):
        if (
            pod.uid not in later
            and pod.uid in nominations.confirmed
            and pod.nominated == _nominated_node(cluster, nominations, state, pod)
        ):
            host = nominations.hosts[pod.uid]
            machine = None if hosts.is_open(cluster, host) else cluster.machine_of(host)
            # Where the order of binding matters, steering adds the toleration when the pod's turn comes.
            ordered = has_topology_rules(pod) or takes_turns(pod, cluster.nodes.get(host))
            let_in = machine.name if machine and not ordered else ""
            wanted = uniform.selector(cluster, state.group, pod, host) | selector
            added = {key: value for key, value in wanted.items() if key not in pod.spec.node_selector}
            changes.act(SteerPod(pod, let_in, ungate=True, node_selector=FrozenMap(added)))
