"""Model values for tests. Each builder defaults whatever the story does not mention."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import CreateMachine, Notify, UpdateMachine, UpdateNode
from provisor.model.catalog import Catalog, Choice, InstanceType, Offering
from provisor.model.cluster import Node, PodBudget, Ref
from provisor.model.groups import PodGroup, Queue
from provisor.model.instances import Instance
from provisor.model.labels import Requirement, Selector
from provisor.model.machines import Batch, Machine, MachineStatus, Phase, PlannedPod
from provisor.model.outcomes import workload_of
from provisor.model.plan import Host, Pool, Problem
from provisor.model.pods import Daemon, Owner, Pod, PodSpec, PodTerm, Spread
from provisor.model.provisioners import Provisioner
from provisor.model.resources import Limits, Resources
from provisor.model.snapshot import Snapshot
from provisor.model.template import Template, node_labels
from provisor.model.values import FrozenMap
from provisor.model.workloads import Workload

GPU = "nvidia.com/gpu"
NOW = 1_800_000_000.0


def resources(cpu=0, gib=0, gpu=0, pods=0, other=None):
    return Resources.of(
        {"cpu": round(cpu * 1000), "memory": round(gib * 2**30), GPU: gpu, "pods": pods, **(other or {})}
    )


def limits(nodes=None, cost=None, **amounts):
    return Limits(FrozenMap(resources(**amounts)), nodes, cost)


def require(key, operator="In", *values, min_values=0):
    return Requirement(key, operator, values, min_values)


def selector(**labels):
    return Selector(tuple(require(key, "In", value) for key, value in sorted(labels.items())))


def spread(key, labels, **fields):
    return Spread(key, selector(**labels), **fields)


def term(key, labels, **fields):
    return PodTerm(key, selector(**labels), **fields)


def _frozen(fields):
    """Dicts and lists, as tests like to write them, in the model's own forms."""
    forms = {dict: FrozenMap, list: tuple}
    return {name: forms.get(type(value), lambda same: same)(value) for name, value in fields.items()}


def _split(fields, inner):
    fields = _frozen(fields)
    return {name: fields.pop(name) for name in inner.__struct_fields__ if name in fields}, fields


def pod(name="pod", cpu=1, gib=0, gpu=0, other=None, namespace="default", **fields):
    """Fields of Pod and of PodSpec are both accepted. With `node` it is running there."""
    spec, rest = _split(fields, PodSpec)
    state = {"phase": "Running", "ready": True} if rest.get("node") else {"unschedulable": True}
    defaults = {"uid": f"{namespace}/{name}", "owner": Owner("ReplicaSet", "owner"), **state}
    return Pod(namespace, name, PodSpec(resources(cpu, gib, gpu, 1, other), **spec), **(defaults | rest))


def pods(count, name="pod", **fields):
    return [pod(f"{name}-{index}", **fields) for index in range(count)]


def daemon(name="daemon", cpu=0.1, **fields):
    template = pod(name, cpu, **fields)
    return Daemon(template.namespace, name, template.spec, template.labels)


def instance_type(name, cpu, gib, price, gpu=0, other=None, zones="abc", slots=110, **fields):
    size = resources(cpu, gib, gpu, slots, other)
    offerings = tuple(Offering(zone, keys.ON_DEMAND, price) for zone in zones)
    return InstanceType(
        name, **({"capacity": size, "allocatable": size, "offerings": offerings} | _frozen(fields))
    )


S, M, L = instance_type("s", 2, 4, 1), instance_type("m", 4, 8, 2), instance_type("l", 8, 16, 4)
TYPES = (S, M, L)


def provisioner(name="default", **fields):
    """Fields of Provisioner and of its Template are both accepted."""
    template, rest = _split(fields, Template)
    return Provisioner(name, Template(**template), **({"uid": name} | rest))


def node(name="node", cpu=4, gib=8, gpu=0, other=None, zone="a", labels=None, **fields):
    """A node that provisor did not create."""
    size = resources(cpu, gib, gpu, 110, other)
    labels = FrozenMap({keys.HOSTNAME: name, keys.ZONE: zone, **(labels or {})})
    return Node(name, labels, size, size, **({"uid": name} | _frozen(fields)))


def machine(name="machine", kind=M, zone="a", planned=(), owner=None, **fields):
    """A Machine that has not been launched."""
    owner = owner or provisioner()
    offering = next(each for each in kind.offerings if each.zone == zone)
    defaults = {
        "pods": tuple(PlannedPod(p.namespace, p.name, p.uid, order) for order, p in enumerate(planned)),
        "requests": Resources.total(p.spec.requests for p in planned),
        "template": owner.template,
        "batch": Batch(f"launch-{name}"),
        "uid": name,
        "created": NOW,
        "finalizers": (keys.FINALIZER,),
    }
    choice = Choice(kind.name, zone, offering.capacity_type, offering.price)
    return Machine(name, owner.name, (choice,), **(defaults | _frozen(fields)))


def running(name="machine", kind=M, zone="a", owner=None, age=3600, **fields):
    """A Ready Machine with its Node, of the same name, and its Instance."""
    born = NOW - age
    new = machine(name, kind, zone, owner=owner, created=born, **fields)
    choice, provider_id = new.choices[0], f"fake:///{name}"
    status = MachineStatus(
        Phase.READY, None, choice, f"i-{name}", provider_id, kind.image, kind.capacity, kind.allocatable,
        name, born, born, born, born, born, born, born,
    )  # fmt: skip
    own = {**new.template.labels, **new.labels}
    labels = node_labels(new.provisioner, own, kind, Offering(zone, choice.capacity_type, choice.price))
    its_node = Node(
        name, FrozenMap(labels | {keys.HOSTNAME: name}), kind.allocatable, kind.capacity,
        new.template.taints, provider_id=provider_id, uid=name, created=born, ready_changed=born,
        finalizers=(keys.FINALIZER,),
    )  # fmt: skip
    instance = Instance(
        f"i-{name}",
        new.batch.id,
        new.provisioner,
        kind.name,
        zone,
        choice.capacity_type,
        provider_id,
        born,
    )
    return [replace(new, status=status), its_node, instance]


def _flat(things):
    for thing in things:
        yield from _flat(thing) if isinstance(thing, list | tuple) else [thing]


def _only(kind, things):
    return tuple(thing for thing in _flat(things) if isinstance(thing, kind))


def problem(*things, **fields):
    """Pods, Nodes, Daemons, Provisioners and InstanceTypes in any order. Bound pods go on their hosts."""
    everyone, types = _only(Pod, things), _only(InstanceType, things) or TYPES
    return Problem(
        tuple(each for each in everyone if not each.node),
        tuple(Pool(each, types, each.limits) for each in _only(Provisioner, things) or [provisioner()]),
        tuple(Host(n, tuple(each for each in everyone if each.node == n.name)) for n in _only(Node, things)),
        _only(Daemon, things),
        **_frozen(fields),
    )


def snapshot(*things, now=NOW, **fields):
    """Any model values in any order; one Provisioner and the types s, m and l unless some are given."""
    provisioners = _only(Provisioner, things) or (provisioner(),)
    catalog = Catalog("test", _only(InstanceType, things) or TYPES)
    instances = FrozenMap({each.id: each for each in _only(Instance, things)})
    defaults = {
        "pods": _only(Pod, things),
        "nodes": _only(Node, things),
        "machines": _only(Machine, things),
        "provisioners": provisioners,
        "catalogs": FrozenMap({each.name: catalog for each in provisioners}),
        "daemons": _only(Daemon, things),
        "budgets": _only(PodBudget, things),
        "groups": _only(PodGroup, things),
        "queues": _only(Queue, things),
        "workloads": FrozenMap(
            {
                workload_of(each): Workload(Ref("Deployment", each.owner.name, each.namespace))
                for each in _only(Pod, things)
                if each.owner and each.owner.kind == "ReplicaSet"
            }
        ),
        "cloud": replace(Snapshot().cloud, instances=instances, listed_at=now),
    }
    return Snapshot(now, **(defaults | _frozen(fields)))


def actions(decision, kind):
    return [action for action in decision.actions if isinstance(action, kind)]


def written(decision, thing):
    """A Machine or Node as the decision leaves it."""
    updates = actions(decision, UpdateMachine if isinstance(thing, Machine) else UpdateNode)
    return next((each.after for each in updates if each.before.name == thing.name), thing)


def bought(decision):
    return [each.machine for each in actions(decision, CreateMachine)]


def events(decision):
    """(object name, reason code) of each event."""
    return [(each.ref.name, each.reason.code) for each in actions(decision, Notify)]


def with_status(thing, **fields):
    return replace(thing, status=replace(thing.status, **fields))
