"""Keep pods that share a ReadWriteOnce claim or devices on one node, by stating that as a pod affinity."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.labels import Requirement, Selector
from provisor.model.plan import Placement, Plan, Problem, Unplaced
from provisor.model.pods import Pod, PodTerm
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap


def _claims(pod: Pod) -> Iterator[str]:
    return (volume.id for volume in pod.volumes if volume.single_node)


def solve_together(problem: Problem, solve: Callable[[Problem], Plan]) -> Plan:
    """Solve a problem so that no ReadWriteOnce claim is needed on two nodes."""
    users = Counter(claim for pod in problem.pods if pod.volumes for claim in set(_claims(pod)))
    # A pod that is ending gives its volume up.
    running = (pod for host in problem.hosts for pod in host.pods if pod.volumes and pod.deleted is None)
    users.update(claim for pod in (running if users else ()) for claim in _claims(pod) if claim in users)
    shared = {claim for claim, count in users.items() if count > 1}
    shared.update(each.id for pod in (problem.pods if users else ()) for each in pod.volumes if each.follows)
    if not shared:
        return solve(problem)

    def marked(pod: Pod, *, placed: bool) -> Pod:
        own = [each for each in pod.volumes if each.single_node and each.id in shared]
        if not own or (pod.deleted is not None and placed):
            return pod
        # Any user of a volume may be the first. Of those of devices, only the one that is charged for them.
        led = (f"claim {each.id}" for each in own if not each.follows)
        sought = (f"claim {each.id}" for each in own if each.follows or not each.of_devices)
        terms = (PodTerm(keys.HOSTNAME, Selector((Requirement(name, "Exists"),))) for name in sought)
        spec = pod.spec if placed else replace(pod.spec, affinity=(*pod.spec.affinity, *terms))
        return replace(pod, spec=spec, labels=FrozenMap({**pod.labels, **dict.fromkeys(led, "")}))

    def explained(left: Unplaced) -> Reason:
        names = ", ".join(sorted({each.title for each in left.pod.volumes if each.id in shared}))
        note = f"; it must be on one node with the other pods of the {names}"
        return Reason(left.reason.code, left.reason.message + note) if names else left.reason

    pods = {pod.uid: pod for pod in problem.pods}
    hosts = (
        replace(host, pods=tuple(marked(pod, placed=True) for pod in host.pods)) for host in problem.hosts
    )
    plan = solve(
        replace(problem, pods=tuple(marked(pod, placed=False) for pod in problem.pods), hosts=tuple(hosts))
    )
    return replace(
        plan,
        placements=tuple(Placement(pods[each.pod.uid], each.node) for each in plan.placements),
        unplaced=tuple(Unplaced(pods[each.pod.uid], explained(each)) for each in plan.unplaced),
    )
