"""A node or an instance type, with the devices that are taken there and what the rest can hold."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from provisor.model.devices import DeviceClass, DeviceId, Evaluate, NodeDevices
from provisor.model.machines import Machine
from provisor.model.resources import DEVICES, Resources
from provisor.model.slices import by_driver
from provisor.model.values import FrozenMap, Value
from provisor.policy.claims.allocation import allocate, taken_by
from provisor.policy.claims.asks import Ask
from provisor.policy.claims.constraints import Fit, fit_of
from provisor.policy.claims.inventories import Published
from provisor.policy.claims.matching import Hardware, View, selected, view_of
from provisor.policy.claims.wishes import Wish


class Terms(Value, frozen=True):
    """What is the same for every site of one snapshot."""

    asks: FrozenMap[Ask]  # by name
    resource_of: FrozenMap[str]  # by driver: the extended resource that counts the same devices
    backing: FrozenMap[DeviceClass]  # by extended resource
    evaluate: Evaluate


class Layout(Value, frozen=True):
    """Some hardware, with no more detail than claims tell apart. Nodes of one type mostly share it."""

    devices: int
    views: FrozenMap[View]
    counted_by: FrozenMap[int]  # by resource, the devices that it counts
    plugins: Resources


class Site(Value, frozen=True):
    layout: Layout
    free: int  # devices
    unused: Resources  # of what plugins advertise

    @property
    def fit(self) -> Fit:
        return fit_of(self.layout.views, self.layout.devices, self.free, self.layout.plugins, self.unused)

    def left(self, resource: str) -> int:
        """A plugin and a driver that count the same devices draw on one stock."""
        devices, advertised = self.layout.counted_by.get(resource, 0), self.layout.plugins[resource]
        used = advertised - self.unused[resource] + (devices & ~self.free).bit_count()
        return max(advertised, devices.bit_count()) - used


@lru_cache(maxsize=32768)
def layout_of(hardware: Hardware, terms: Terms) -> Layout:
    counted_by = {
        name: selected(hardware, each.selectors, terms.evaluate)[0] for name, each in terms.backing.items()
    }
    for driver in by_driver(hardware.devices):
        own = counted_by[driver + DEVICES] = hardware.where(lambda each: each.driver == driver)  # noqa: B023
        if resource := terms.resource_of.get(driver):
            counted_by[resource] = counted_by.get(resource, 0) | own
    views = FrozenMap({name: view_of(ask, hardware, terms.evaluate) for name, ask in terms.asks.items()})
    present = FrozenMap({name: devices for name, devices in counted_by.items() if devices})
    return _shared(Layout((1 << len(hardware.devices)) - 1, views, present, hardware.plugins))


@lru_cache(maxsize=4096)
def _shared(layout: Layout) -> Layout:
    return layout


def of_type(hardware: Hardware, terms: Terms) -> Site:
    layout = layout_of(hardware, terms)
    return Site(layout, layout.devices, layout.plugins)


def of_node(
    layout: Layout,
    published: Published,
    allocated: Collection[DeviceId],
    bound: Iterable[tuple[str, Wish, Resources]],
) -> Site:
    """`bound` has each pod of the node that asks for devices: the name of its ask, its wish and requests."""
    taken = published.tainted | sum(1 << at for at, each in enumerate(published.ids) if each in allocated)
    free, unused = layout.devices & ~taken, layout.plugins
    for name, wish, requests in bound:
        if layout.plugins:
            unused -= {resource: requests[resource] for resource in layout.plugins}
        if wish.unrecorded and free:
            # The watch of claims may lag, or a file may lack them. What cannot be told is taken to be all.
            allocation = allocate(layout.views[name].requests, free) if name in layout.views else None
            free = 0 if allocation is None else free & ~taken_by(allocation)
    return Site(layout, free, unused)


def drivers_for(asks: Iterable[str], hardware: Hardware, terms: Terms) -> set[str]:
    """The drivers whose devices these asks would be given there."""
    parts = of_type(hardware, terms).fit.parts
    used = {part.devices for name in asks for part in parts.get(name, ())}
    return {
        each.driver for at, each in enumerate(hardware.devices) if any(devices >> at & 1 for devices in used)
    }


def while_starting(
    machine: Machine,
    real: Hardware,
    expected: Hardware,
    needed: Collection[str],
    terms: Terms,
    found: NodeDevices,
) -> tuple[Hardware, NodeDevices]:
    """What a starting node is taken to have, and what of that it is waited for. `needed` are drivers."""
    had, wanted, asked = by_driver(real.devices), by_driver(expected.devices), machine.requests
    coming = {driver for driver, count in wanted.items() if had[driver] < count}
    awaited = sorted(coming.intersection(needed))
    missing, short = [driver + DEVICES for driver in awaited if not had[driver]], bool(awaited)
    now, soon = layout_of(real, terms).counted_by, layout_of(expected, terms).counted_by
    for resource in sorted(name for name in soon if asked[name] and not name.endswith(DEVICES)):
        same = [driver for driver in needed if terms.resource_of.get(driver) == resource]
        if real.plugins[resource] or asked[resource] <= sum(asked[driver + DEVICES] for driver in same):
            continue
        if resource in terms.backing and resource in now:
            short |= now[resource].bit_count() < soon[resource].bit_count()
        elif same:
            short = True  # Its claims do not wait long for a plugin that such nodes may not have.
        else:
            missing.append(resource)
    devices = (
        *(e for e in real.devices if e.driver not in coming),
        *(e for e in expected.devices if e.driver in coming),
    )
    plugins: Mapping[str, int] = {**expected.plugins, **real.plugins}
    waits = NodeDevices(found.advertised, found.slices, next(iter(missing), ""), short)
    return Hardware(devices, Resources(plugins)), waits
