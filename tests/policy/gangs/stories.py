"""Groups, their pods and their worlds, for tests."""

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.groups import GroupPhase, GroupStatus, PodGroup, Queue
from provisor.model.settings import Settings
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.simulate import World
from tests.builders import NOW, TYPES, limits, pods, provisioner, resources, snapshot

NOTHING_FOR_SALE = provisioner(limits=limits(nodes=0))
DEFAULT = provisioner()
INQUEUE, RUNNING = GroupPhase.INQUEUE, GroupPhase.RUNNING


def group(
    name="job", size=1, cpu=0, gib=0, gpu=0, phase=GroupPhase.PENDING, age=0, namespace="default", **fields
):
    """`cpu`, `gib` and `gpu` are its minResources; with none of them it has none."""
    defaults = {"uid": name, "created": NOW - age, "status": GroupStatus(phase, changed_at=NOW)}
    return PodGroup(namespace, name, size, resources(cpu, gib, gpu) or None, **(defaults | fields))


def members(name="job", count=1, **fields):
    gates = () if fields.get("node") else (keys.GANG_GATE,)
    return pods(
        count,
        fields.pop("prefix", name),
        **({"group": name, "gates": gates, "unschedulable": False} | fields),
    )


def gang(name="job", size=1, each=1, **fields):
    """A group and its pods, of `each` CPUs."""
    return [
        group(name, size, size * each, **fields),
        members(name, size, cpu=each, namespace=fields.get("namespace", "default")),
    ]


def holder(name, cpu=0, gib=0, gpu=0, node="node", **fields):
    """A running group of one pod."""
    pod = members(name, cpu=cpu, gib=gib, gpu=gpu, node=node, namespace=fields.get("namespace", "default"))
    return [group(name, phase=RUNNING, **fields), pod]


def queue(name, **fields):
    return Queue(
        name, **{key: FrozenMap(value) if isinstance(value, dict) else value for key, value in fields.items()}
    )


def verdicts(*things, **fields):
    decision = decide(snapshot(*things, **fields))
    return {each.group.partition("/")[2]: each for each in decision.groups}


def admitted(*things, **fields):
    """The names of the groups that become Inqueue."""
    view = snapshot(*things, **fields)
    pending = {each.key for each in view.groups if each.status.phase is GroupPhase.PENDING}
    return {
        each.group.partition("/")[2]
        for each in decide(view).groups
        if each.admitted and each.group in pending
    }


def world(*things, types=TYPES, **settings):
    return World(Catalog("test", tuple(types)), *things, settings=Settings(**settings))


def status(w, name="job"):
    return next(each.status for each in w.objects.groups.values() if each.name == name)


def pods_of(w, name="job"):
    return [pod for pod in w.pods.values() if pod.group == name and pod.deleted is None]


def bound(w, name="job"):
    return [pod for pod in pods_of(w, name) if pod.node and not pod.finished]


def runs(w, name="job", within=600):
    return w.run(within, until=lambda: status(w, name).phase is RUNNING)


def told(w):
    return [(each.ref.name, each.reason.code) for each in w.tally.events]


def gated(w, name="job"):
    return [each for each in pods_of(w, name) if each.gates]
