"""Like machines for a gang: one model for each kind of accelerator, and one value of each `uniform` label."""

from collections.abc import Iterable, Iterator, Sequence

from provisor.model.groups import PodGroup
from provisor.model.plan import Uniform
from provisor.model.pods import Pod
from provisor.model.resources import is_accelerator
from provisor.policy.state import Cluster, hosts

Placed = Sequence[tuple[Pod, str]]  # members that have a host


def rules(cluster: Cluster, group: PodGroup, pods: Sequence[Pod], placed: Placed = ()) -> Iterator[Uniform]:
    """What holds for the nodes of these pods, given where the others are."""
    for key in group.uniform if pods else ():
        value = first_value(cluster, key, (host for _, host in placed))
        yield Uniform(group.key, tuple(pod.uid for pod in pods), key, value)
    if not cluster.model_keys or len(pods) + len(placed) < 2:
        return
    for name in sorted({name for pod in pods for name in filter(is_accelerator, pod.spec.requests)}):
        uids = tuple(pod.uid for pod in pods if pod.spec.requests[name])
        others = {host for pod, host in placed if pod.spec.requests[name]}
        for key in cluster.model_keys:
            values = {hosts.labels_of(cluster, host).get(key) for host in others} - {None}
            if len(values) <= 1:  # Otherwise its pods have asked for several.
                yield Uniform(group.key, uids, key, next(iter(values), "") or "", strict=False)


def first_value(cluster: Cluster, key: str, names: Iterable[str]) -> str:
    """The value of a label on the first of these hosts that has it."""
    values = (hosts.labels_of(cluster, host).get(key) for host in dict.fromkeys(names))
    return next(filter(None, values), "")


def selector(cluster: Cluster, group: PodGroup, pod: Pod, host: str) -> dict[str, str]:
    """What keeps the scheduler from binding a pod to a node that is unlike the one planned for it."""
    labels = hosts.labels_of(cluster, host) if group.uniform else {}
    found = {key: labels[key] for key in group.uniform if key in labels}
    if cluster.model_keys and any(map(is_accelerator, pod.spec.requests)):
        # Should the host be lost, a label that only a daemon adds could not be bought.
        sold = hosts.labels_of(cluster, host, as_sold=True)
        actual = hosts.labels_of(cluster, host)
        found |= {key: actual[key] for key in cluster.model_keys if key in sold and key in actual}
    return found
