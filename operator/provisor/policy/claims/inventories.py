"""The devices of each node, and of each type that a Provisioner sells."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from provisor.model import slices
from provisor.model.catalog import Catalog, InstanceType
from provisor.model.devices import DeviceId, PublishedDevice, ResourceSlice, Slice, one_by_one
from provisor.model.machines import Machine, Phase
from provisor.model.provisioners import Provisioner
from provisor.model.resources import Resources
from provisor.model.template import as_launched, as_published
from provisor.model.values import Value
from provisor.policy.claims.matching import Hardware
from provisor.policy.state.phases import STARTING


class Published(Value, frozen=True):
    """One node's complete pools."""

    devices: tuple[Slice, ...] = ()
    ids: tuple[DeviceId, ...] = ()
    tainted: int = 0
    anonymous: tuple[Slice, ...] = ()
    alike: tuple[Slice, ...] = ()  # `anonymous`, one by one


class Pools(NamedTuple):
    by_node: Mapping[str, Published]
    # The devices that cannot be counted: by node, or under "" those that belong to no one node.
    unmodelled: Mapping[str, tuple[PublishedDevice, ...]]


@lru_cache(maxsize=2)
def pools_of(published: tuple[ResourceSlice, ...]) -> Pools:
    pools: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for each in sorted(published, key=lambda each: (each.driver, each.pool, each.name)):
        pools[each.driver, each.pool].append(each)
    complete: dict[str, list[ResourceSlice]] = defaultdict(list)
    for members in pools.values():
        generation = max(each.generation for each in members)
        current = [each for each in members if each.generation == generation]
        for each in current if len(current) >= current[0].slice_count else ():
            complete[each.node].append(each)
    odd = {
        node: tuple(d for each in own for d in each.devices if d.unmodelled) for node, own in complete.items()
    }
    return Pools(
        {node: _published(tuple(own)) for node, own in complete.items() if node},
        {node: devices for node, devices in odd.items() if devices},
    )


@lru_cache(maxsize=32768)
def _published(own: tuple[ResourceSlice, ...]) -> Published:
    listed = [(each, device) for each in own for device in each.devices if not device.unmodelled]
    devices = tuple(device.device for _, device in listed)
    return Published(
        devices,
        tuple((each.driver, each.pool, device.name) for each, device in listed),
        sum(device.tainted << at for at, (_, device) in enumerate(listed)),
        *_shared(slices.anonymous(devices)),
    )


@lru_cache(maxsize=1024)
def _shared(anonymous: tuple[Slice, ...]) -> tuple[tuple[Slice, ...], tuple[Slice, ...]]:
    """The same objects for like nodes, which are then found equal without a look at their fields."""
    return anonymous, one_by_one(anonymous)


class Sold(NamedTuple):
    """A type that has devices of some kind."""

    kind: InstanceType  # with the slices that are declared for it
    hardware: Hardware  # as far as its nodes have shown it


def types_of(
    owner: Provisioner,
    catalog: Catalog,
    nodes: Collection[tuple[Machine, Published]],
    resources: frozenset[str],
    *,
    dry_run: bool,
) -> dict[str, Sold]:
    """`nodes` are the Provisioner's that have slices, and `resources` the extended ones that matter."""
    template = owner.template
    kinds: dict[str, InstanceType] = catalog.derived.get(
        ("published", owner.name),
        ("published", template.devices),
        lambda: {kind.name: as_published(kind, template) for kind in catalog.types},
    )
    old, new = dict[str, tuple[Slice, ...]](), dict[str, tuple[Slice, ...]]()
    for machine, published in sorted(nodes, key=lambda each: (len(each[1].devices), each[0].name)):
        name, phase = (
            machine.status.launched.instance_type if machine.status.launched else "",
            machine.status.phase,
        )
        if name not in kinds or machine.template != template:
            continue
        known = owner.status.slices.get(name)
        shown = slices.completed(known.slices if known else kinds[name].slices, published.anonymous)
        # What a new node shows counts at once, since the next purchase may not wait for the status.
        if phase == Phase.RESERVED or (
            phase in STARTING and not slices.has_fewer(kinds[name].slices, published.devices)
        ):
            new[name] = shown
        elif phase == Phase.READY:
            old[name] = shown
    # An older node may have been changed since, so it only adds to what was declared.
    real = {
        name: had for name, had in old.items() if dry_run or not slices.difference(kinds[name].slices, had)
    }
    real |= {name: each.slices for name, each in owner.status.slices.items() if name in kinds} | new

    def build() -> dict[str, Sold]:
        declared = {name: kind.slices for name, kind in kinds.items() if kind.slices}
        expected, found = slices.corrected(declared, real), {}
        for name, kind in kinds.items():
            advertised = as_launched(kind, template).allocatable
            plugins = Resources({each: advertised[each] for each in resources if advertised[each]})
            if plugins or name in expected:
                found[name] = Sold(kind, Hardware(one_by_one(expected.get(name, ())), plugins))
        return found

    return catalog.derived.get(("sold", owner.name), ("sold", template.devices, real, resources), build)
