"""What a pod asks of one node's devices, with its claims, their templates and their classes looked up."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from provisor.model.devices import (
    ALL,
    OF_A_CLASS,
    ClaimSpec,
    DeviceClass,
    DeviceObjects,
    DeviceRequest,
    PodClaim,
)
from provisor.model.resources import CLAIM, Resources
from provisor.model.values import FrozenMap, Value, digest_of_values


class Need(Value, frozen=True):
    """One way to meet one request."""

    device_class: str
    selectors: tuple[str, ...]  # the class's, then its own
    count: int
    matches: tuple[tuple[int, str], ...] = ()  # constraints, each as a number and its attribute
    admin: bool = False
    resource: str = ""  # for an extended resource, which a node's plugin serves if it has one


class Ask(Value, frozen=True):
    requests: tuple[tuple[Need, ...], ...] = ()  # each with its alternatives, in order

    @property
    def has_claims(self) -> bool:
        return any(not options[0].resource for options in self.requests)

    @property
    def needs(self) -> Iterable[Need]:
        return (need for options in self.requests for need in options)


class Unresolved(Exception):
    """Something that a claim names does not exist."""


@lru_cache(maxsize=4096)
def name_of(ask: Ask) -> str:
    """The made-up resource that only nodes have which could meet it."""

    def words(need: Need) -> str:
        what = need.resource.rpartition("/")[2] or f"class {need.device_class}"
        return f"{'all' if need.count == ALL else need.count} of {what}"

    listed = " and ".join(" or else ".join(map(words, options)) for options in ask.requests)
    return f"{CLAIM}for {listed} [{digest_of_values(ask)}]"


def backing_classes(classes: Mapping[str, DeviceClass]) -> dict[str, DeviceClass]:
    """By extended resource, the class that serves it: the newest, and of two as new the first by name."""
    oldest_first = sorted(
        sorted(classes.values(), key=lambda e: e.name, reverse=True), key=lambda e: e.created
    )
    named = {each.extended_resource: each for each in oldest_first if each.extended_resource}
    return named | {OF_A_CLASS + each.name: each for each in oldest_first}


def spec_of(objects: DeviceObjects, namespace: str, entry: PodClaim, *, anew: bool) -> ClaimSpec:
    """What an entry asks for. `anew` is for a pod's successor, whose claim is made from the template."""
    claim = objects.claims.get(f"{namespace}/{entry.claim}")
    if claim and not (anew and entry.template):
        if claim.deleted:
            raise Unresolved(f"its ResourceClaim {entry.claim} is being deleted")
        return claim.spec
    if entry.template and (template := objects.templates.get(f"{namespace}/{entry.template}")) is not None:
        return template
    if not (entry.template or entry.claim):
        raise Unresolved(f"its claim {entry.name} names neither a ResourceClaim nor a ResourceClaimTemplate")
    raise Unresolved(f"its {entry} does not exist in the namespace {namespace}")


def extended_needs(
    requests: Resources, names: Iterable[str], backing: Mapping[str, DeviceClass]
) -> tuple[Need, ...]:
    """For those of a pod's extended resources that devices in slices may serve, or may be taken for."""
    asked = ((name, backing.get(name)) for name in names if name in requests)
    return tuple(
        Need(served.name if served else "", served.selectors if served else (), requests[name], resource=name)
        for name, served in asked
    )


@lru_cache(maxsize=4096)
def ask_of(specs: tuple[ClaimSpec, ...], extended: tuple[Need, ...], classes: FrozenMap[DeviceClass]) -> Ask:
    requests: list[tuple[Need, ...]] = []
    first = 0
    for spec in specs:
        requests += (
            tuple(_need(each, spec, first, classes) for each in options) for options in spec.requests
        )
        first += len(spec.matches)
    return Ask((*requests, *((need,) for need in extended)))


def _need(request: DeviceRequest, spec: ClaimSpec, first: int, classes: Mapping[str, DeviceClass]) -> Need:
    if (found := classes.get(request.device_class)) is None:
        raise Unresolved(f"the DeviceClass {request.device_class} does not exist")
    names = {request.name, request.name.partition("/")[0]}
    matches = tuple(
        (number, match.attribute)
        for number, match in enumerate(spec.matches, first)
        if not match.requests or names.intersection(match.requests)
    )
    return Need(found.name, (*found.selectors, *request.selectors), request.count, matches, request.admin)
