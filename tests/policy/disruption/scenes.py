"""Clusters that are already running, for tests that let time pass."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.disruption import Budget, DisruptionPolicy, Share
from provisor.model.labels import Toleration
from provisor.model.pods import HostPort
from provisor.model.settings import Settings
from provisor.policy.state.taints import has_taint
from provisor.simulate import World
from tests.builders import TYPES, pod, provisioner


def owner(name="default", budget=None, **fields):
    """A Provisioner. Fields of its disruption policy are accepted too; `budget` is a count of nodes.

    Evictions are free unless a test says otherwise, so that a move starts as soon as it pays.
    """
    fields.setdefault("eviction_price", 0)
    policy = {key: fields.pop(key) for key in DisruptionPolicy.__struct_fields__ if key in fields}
    if budget is not None:
        policy["budgets"] = (Budget(Share(budget)),)
    return provisioner(name, disruption=DisruptionPolicy(**policy), **fields)


def cluster(*nodes, types=TYPES, owners=None):
    """Each node is an instance type's name and the pods on it. Every pod has a controller.

    The nodes are bought through placeholder pods while disruption is paused, so they are real Machines.
    A node's first item may also be a dict of the labels that it must have.
    """
    world = World(Catalog("test", tuple(types)), owners or owner(), settings=Settings(paused=True))
    world.homes = []
    for wanted, *_ in nodes:
        world.homes.append(_buy(world, {keys.INSTANCE_TYPE: wanted} if isinstance(wanted, str) else wanted))
    for home, (_, *residents) in zip(world.homes, nodes, strict=True):
        for resident in residents:
            seat(world, resident, home)
    world.delete([each for each in world.pods.values() if each.name.startswith("placeholder")])
    world.run(5)
    world.kubelets.started = 0
    world.settings = Settings()
    world.changed()
    return world


def _buy(world, labels):
    taints = [taint for each in world.objects.provisioners.values() for taint in each.template.taints]
    placeholder = pod(
        f"placeholder-{len(world.homes)}",
        cpu=0.001,
        node_selector=labels,
        host_ports=[HostPort(1)],
        tolerations=[Toleration(each.key, "Exists") for each in taints],
    )
    world.add(placeholder)
    assert world.run(300, until=lambda: world.pods[placeholder.uid].ready)
    return world.pods[placeholder.uid].node


def seat(world, template, node):
    """Add a replica of the workload that `template` names, already running on this node."""
    key = template.namespace, template.name
    kind = template.owner.kind if template.owner else "ReplicaSet"
    world.scale(template, world.objects.wanted.get(key, 0) + 1, kind)
    before = set(world.pods)
    world.workloads.run()
    for uid in set(world.pods) - before:
        if not world.pods[uid].tied_to_node:
            world.scheduler.bind(world.pods[uid], node)


def kinds(world):
    return sorted(record.instance_type for record in world.kubelets.live.values())


def closed(world):
    return sorted(name for name, node in world.nodes.items() if has_taint(node, keys.DISRUPTED))


def stays(world, index=0):
    return world.decision.stays[world.homes[index]]


def all_running(world):
    return all(each.ready for each in world.pods.values())


def edit(world, name="default", **fields):
    world.add(replace(world.objects.provisioners[name], **fields))
