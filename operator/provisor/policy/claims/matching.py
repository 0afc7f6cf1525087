"""Which of a node's devices each request selects. A set of devices is an integer, with one bit for each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from provisor.model.devices import ALL, Evaluate, Slice
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import Value
from provisor.policy.claims.asks import Ask, Need

_MOST_DEVICES = 32  # that Kubernetes allocates to one claim
_SHOWN = 120


class Hardware(Value, frozen=True):
    """The devices of a node, or of any node of one type."""

    devices: tuple[Slice, ...] = ()  # one by one, in the order in which the scheduler tries them
    plugins: Resources = NOTHING  # what device plugins advertise

    def where(self, holds: Callable[[Slice], object]) -> int:
        return sum(1 << at for at, device in enumerate(self.devices) if holds(device))


class Part(Value, frozen=True):
    """A `Need` on one node."""

    devices: int  # those that it selects
    count: int
    matches: tuple[tuple[int, tuple[int, ...]], ...] = ()  # each constraint, with the devices of each value
    admin: bool = False
    resource: str = ""
    by_plugin: bool = False  # the node's plugin for `resource` serves it


class View(Value, frozen=True):
    """An `Ask` on one node."""

    requests: tuple[tuple[Part, ...], ...]
    error: str = ""  # a selector fails on one of the devices, and the scheduler would give up


@lru_cache(maxsize=65536)
def selected(hardware: Hardware, selectors: tuple[str, ...], evaluate: Evaluate) -> tuple[int, str]:
    """The devices that pass all the selectors, and the first failure."""
    found, error = 0, ""
    for at, device in enumerate(hardware.devices):
        verdict = passes(device, selectors, evaluate)
        found |= (verdict is True) << at
        error = error or (verdict if isinstance(verdict, str) else "")
    return found, error


def passes(device: Slice, selectors: Sequence[str], evaluate: Evaluate) -> bool | str:
    for expression in selectors:
        if isinstance(verdict := evaluate(expression, device), str):
            return f"the selector {shown(expression)} {verdict}"
        if not verdict:
            return False
    return True


def shown(expression: str) -> str:
    line = " ".join(expression.split())
    return f"`{line}`" if len(line) <= _SHOWN else f"`{line[:_SHOWN]}...`"


def view_of(ask: Ask, hardware: Hardware, evaluate: Evaluate) -> View:
    errors = []

    def part(need: Need) -> Part:
        if need.resource and (hardware.plugins[need.resource] or not need.device_class):
            return Part(0, need.count, resource=need.resource, by_plugin=True)
        devices, error = selected(hardware, need.selectors, evaluate)
        errors.append(error)
        count = max(1, devices.bit_count()) if need.count == ALL else need.count
        matches = tuple((number, _by_value(hardware, attribute)) for number, attribute in need.matches)
        for _, groups in matches:
            devices &= sum(groups)
        return Part(devices if count <= _MOST_DEVICES else 0, count, matches, need.admin, need.resource)

    requests = tuple(tuple(map(part, options)) for options in ask.requests)
    return View(requests, next(filter(None, errors), ""))


def _by_value(hardware: Hardware, attribute: str) -> tuple[int, ...]:
    groups: dict[tuple[str, str], int] = defaultdict(int)
    for at, device in enumerate(hardware.devices):
        name = attribute.removeprefix(f"{device.driver}/")
        for each in device.attributes:
            if each.name == name:
                groups[each.type, each.value] |= 1 << at
    return tuple(groups.values())
