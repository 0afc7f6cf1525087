"""The rules that concern one node alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from provisor.model.catalog import Bins
from provisor.model.labels import Taint, untolerated
from provisor.model.pods import Daemon, Pod
from provisor.model.resources import MEMORY, Resources
from provisor.solver.verify.sites import Shape, Site

_CORDON = Taint("node.kubernetes.io/unschedulable")


def refusals(pod: Pod, site: Site) -> Iterator[str]:
    """Why the pod may not be there, however much room there is."""
    if site.closed:
        yield "the host is closed"
    if site.cordoned and untolerated([_CORDON], pod.spec.tolerations):
        yield "the host is cordoned"
    if site.new and (pod.spec.unmodelled or pod.problem):
        yield "bought for a pod that cannot be judged"
    for shape in site.shapes:
        yield from (f"{rule} ({shape})" for rule in _label_refusals(pod, shape))


def misfits(site: Site) -> Iterator[str]:
    """Why the site does not hold everything that was placed on it."""
    if site.placed:
        for shape in site.shapes:
            yield from (f"{fault} ({shape})" for fault in _overflow(shape, site.bound_pods, site.placed))


def could_hold(shape: Shape, pod: Pod) -> bool:
    """Whether the pod could be this node's first, leaving topology aside."""
    return not any(_label_refusals(pod, shape)) and not any(_overflow(shape, (), [pod]))


def _label_refusals(pod: Pod, shape: Shape) -> Iterator[str]:
    if not pod.spec.selects(shape.labels, shape.name):
        yield "node selector or node affinity"
    if taint := untolerated(shape.taints, pod.spec.tolerations):
        yield f"taint {taint}"
    for volume in pod.volumes:
        if volume.terms and not any(term.matches(shape.labels, shape.name) for term in volume.terms):
            yield f"volume {volume.id} is out of reach"


def _overflow(shape: Shape, bound_pods: Sequence[Pod], placed: Sequence[Pod]) -> Iterator[str]:
    # Like the scheduler, look only at what the newcomers ask for: a node may be overfull in the rest.
    before: list[Pod | Daemon] = [*shape.daemons, *bound_pods]
    everyone = [*before, *placed]
    used = _requests(everyone)
    for name in _requests(placed):
        if used[name] > shape.allocatable[name]:
            yield f"over its allocatable {name}"
        elif bins := shape.bins.get(name):
            yield from _bin_faults(name, bins, shape.allocatable[name], everyone, placed)
    yield from _port_clashes(before, placed)
    yield from _attach_faults(shape, bound_pods, placed)


def _requests(pods: Sequence[Pod | Daemon]) -> Resources:
    regions: dict[tuple[str, str], int] = defaultdict(int)
    for pod in pods:
        for region, size in pod.spec.shared_memory.items():
            regions[pod.namespace, region] = max(regions[pod.namespace, region], size)
    return Resources.total([*(pod.spec.requests for pod in pods), {MEMORY: sum(regions.values())}])


def _port_clashes(before: Sequence[Pod | Daemon], placed: Sequence[Pod]) -> Iterator[str]:
    taken = [port for pod in before for port in pod.spec.host_ports]
    for pod in placed:
        for port in pod.spec.host_ports:
            if any(port.clashes(other) for other in taken):
                yield f"host port {port.port}/{port.protocol} is taken twice"
        taken += pod.spec.host_ports


def _attach_faults(shape: Shape, bound_pods: Sequence[Pod], placed: Sequence[Pod]) -> Iterator[str]:
    for driver, limit in shape.attach_limits.items():
        attached, wanted = (
            {volume.id for pod in pods for volume in pod.volumes if volume.driver == driver}
            for pods in (bound_pods, placed)
        )
        if wanted - attached and len(wanted | attached) > limit:
            yield f"over the attach limit of {driver}"


def _bin_faults(
    name: str, bins: Bins, allocatable: int, everyone: Sequence[Pod | Daemon], placed: Sequence[Pod]
) -> Iterator[str]:
    for pod in placed:
        if (amount := pod.spec.requests[name]) and not bins.allows(amount):
            yield f"{amount} of {name} is not a size that its bins allow"
    whole, rest = divmod(allocatable, bins.size)
    pieces = []
    for each in everyone:
        full, part = divmod(each.spec.requests[name], bins.size)
        pieces += [bins.size] * full + [part] * bool(part)
    if not _packs(tuple(sorted(pieces, reverse=True)), (rest, *[bins.size] * whole)):
        yield f"its bins of {name} do not hold the requests"


def _packs(pieces: tuple[int, ...], rooms: tuple[int, ...]) -> bool:
    """Whether any arrangement fits; `pieces` is largest first."""

    @cache
    def fits_from(index: int, free: tuple[int, ...]) -> bool:
        if index == len(pieces) or pieces[index] == 1:
            return len(pieces) - index <= sum(free)
        return any(
            fits_from(index + 1, tuple(sorted([*free[:at], room - pieces[index], *free[at + 1 :]])))
            for at, room in enumerate(free)
            if room >= pieces[index] and room not in free[:at]
        )

    return fits_from(0, rooms)
