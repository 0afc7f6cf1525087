"""Learn what DRA drivers really publish on each type, and buy no more for a claim that it cannot meet."""

from collections import defaultdict

from provisor.model.cluster import Node
from provisor.model.devices import MOST_DEVICES, LearnedSlices, Slice
from provisor.model.machines import Machine, Phase
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason
from provisor.model.slices import by_driver, completed, difference, has_fewer
from provisor.model.values import FrozenMap
from provisor.policy.state import Changes, Cluster, offerings
from provisor.policy.state.phases import STARTING

_YOUNG_SECONDS = 900.0  # what changes on a node later than this is not put down to its type
# How long it is believed that devices are missing, which may be one node's fault, and that they are unlike.
_FEWER_SECONDS, _UNLIKE_SECONDS = offerings.TRUSTED_SECONDS, 86_400.0
_MOST_SLICES = 512  # on one Provisioner, since a status has a size limit


def learn(cluster: Cluster, changes: Changes) -> None:
    """Update each Provisioner's record from its young nodes, and put old disagreements to the test again."""
    shown: dict[str, dict[str, list[tuple[Slice, ...]]]] = defaultdict(lambda: defaultdict(list))
    for node in cluster.kept(_with_devices):
        if node.devices and node.devices.slices and (machine := cluster.machine_of(node.name)):
            status, owner = machine.status, cluster.provisioners.get(machine.provisioner)
            if not (status.launched and owner and machine.template == owner.template):
                continue
            kind, real = status.launched.instance_type, node.devices.slices
            young = status.phase == Phase.READY and cluster.now < (status.ready_at or 0) + _YOUNG_SECONDS
            whole = status.phase in STARTING and not has_fewer(_declared(cluster, owner.name, kind), real)
            if young or whole or status.phase == Phase.RESERVED:
                earlier = owner.status.slices.get(kind)
                believed = earlier.slices if earlier else _declared(cluster, owner.name, kind)
                shown[owner.name][kind].append(completed(believed, real))
    for name, owner in cluster.provisioners.items():
        if (name in shown or owner.status.slices) and name in cluster.snapshot.catalogs:
            known = {
                kind: each for kind, each in owner.status.slices.items() if _holds(changes, name, kind, each)
            }
            changes.edit_provisioner_status(name, slices=FrozenMap(known))
            for kind, samples in shown[name].items():
                most = max(by_driver(each).total() for each in samples)
                fullest = [each for each in samples if by_driver(each).total() == most]
                if kind not in known or known[kind].slices not in fullest:
                    _record(changes, cluster.provisioners[name], kind, fullest[0])


def _with_devices(cluster: Cluster) -> list[Node]:
    return [node for node in cluster.snapshot.nodes if node.devices]


def note_absent(changes: Changes, machine: Machine, published: tuple[Slice, ...]) -> None:
    """Record that a Machine's Node was waited for, and never published more than this."""
    owner, launched = changes.cluster.provisioners.get(machine.provisioner), machine.status.launched
    if owner and launched and machine.template == owner.template:
        _record(changes, owner, launched.instance_type, published)


def _declared(cluster: Cluster, provisioner: str, kind: str) -> tuple[Slice, ...]:
    listed = offerings.listed_type(cluster, provisioner, kind)
    return listed.slices if listed else ()


def _holds(changes: Changes, provisioner: str, kind: str, learned: LearnedSlices) -> bool:
    declared = _declared(changes.cluster, provisioner, kind)
    if not difference(declared, learned.slices):
        return True
    fewer = has_fewer(declared, learned.slices)
    return changes.wait_until(learned.at + (_FEWER_SECONDS if fewer else _UNLIKE_SECONDS))


def _record(changes: Changes, owner: Provisioner, kind: str, real: tuple[Slice, ...]) -> None:
    declared = _declared(changes.cluster, owner.name, kind)
    known = {name: each for name, each in owner.status.slices.items() if name != kind}
    if real != declared:
        known[kind] = LearnedSlices(float(int(changes.cluster.now)), real)
    if sum(len(each.slices) for each in known.values()) > _MOST_SLICES or any(
        each.count > MOST_DEVICES for each in real
    ):
        return
    changes.edit_provisioner_status(owner.name, slices=FrozenMap(known))
    if unlike := difference(declared, real):
        message = f"a new {kind} publishes {unlike}; purchases for claims now go by that"
        changes.notify(owner, Reason(Code.SLICES_DIFFER, message), warning=True)
