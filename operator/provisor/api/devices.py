"""DeviceClasses, ResourceClaims, their templates and ResourceSlices."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import field

from provisor.api.selectors import NodeSelector, each_of, read_node_terms
from provisor.api.units import Quantity, milli
from provisor.api.wire import Body, Json, Meta, Reader, Wire, one_of
from provisor.model.devices import (
    ALL,
    Attribute,
    ClaimSpec,
    DeviceClass,
    DeviceRequest,
    MatchAttribute,
    PublishedDevice,
    ResourceClaim,
    ResourceSlice,
    Slice,
)
from provisor.model.errors import InvalidInput
from provisor.model.resources import MEMORY, show
from provisor.model.values import EMPTY

GROUP = "resource.k8s.io"
EXTENDED = "resource.kubernetes.io/extended-resource-claim"


class _Cel(Wire):
    expression: str


class _Selector(Wire):
    cel: _Cel


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()
    extended_resource_name: str = ""


class _Class(Wire):
    metadata: Meta
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _Exact(Wire):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = ""
    count: int | None = None
    admin_access: bool = False
    capacity: dict[str, Any] = EMPTY


class _Request(_Exact):
    """Before v1beta2, the fields of `exactly` stood in the request itself."""

    exactly: _Exact | None = None
    first_available: tuple[_Exact, ...] = ()


class _Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Wanted(Wire):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(Wire):
    devices: _Wanted = field(default_factory=_Wanted)


class _Result(Wire):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(Wire):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _ClaimStatus(Wire):
    allocation: _Allocation | None = None


class _Claim(Wire):
    metadata: Meta
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _TemplateSpec(Wire):
    spec: _ClaimSpec


class _Template(Wire):
    spec: _TemplateSpec


class _Attribute(Wire):
    string: str | None = None
    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    version: str | None = None


class _Capacity(Wire):
    value: Quantity


class _Taint(Wire):
    effect: str = ""


class _Facts(Wire):
    attributes: dict[str, _Attribute] = EMPTY
    capacity: dict[str, _Capacity] = EMPTY
    taints: tuple[_Taint, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    allow_multiple_allocations: bool = False


class _Device(_Facts, kw_only=True):
    name: str
    basic: _Facts | None = None  # of v1beta1


class _Pool(Wire):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire):
    driver: str
    pool: _Pool
    node_name: str = ""
    devices: tuple[_Device, ...] = ()


class _Slice(Wire):
    metadata: Meta
    spec: _SliceSpec


_class, _claim, _template, _slice = Reader(_Class), Reader(_Claim), Reader(_Template), Reader(_Slice)


def read_class(raw: Json) -> DeviceClass:
    wire = _class(raw)
    selectors = tuple(each.cel.expression for each in wire.spec.selectors)
    return DeviceClass(wire.metadata.name, selectors, wire.spec.extended_resource_name, wire.metadata.created)


def read_claim_template(raw: Json) -> ClaimSpec:
    return _claim_spec(_template(raw).spec.spec.devices, "spec.spec.devices")


def read_claim(raw: Json) -> ResourceClaim:
    wire = _claim(raw)
    spec, deleted = _claim_spec(wire.spec.devices, "spec.devices"), wire.metadata.deleted is not None
    if (allocation := wire.status.allocation) is None:
        return ResourceClaim(spec, deleted=deleted)
    devices = tuple((e.driver, e.pool, e.device) for e in allocation.devices.results if not e.admin_access)
    terms = read_node_terms(allocation.node_selector, "status.allocation.nodeSelector")
    owner = wire.metadata.controller if EXTENDED in wire.metadata.annotations else None
    return ResourceClaim(spec, devices, terms, deleted, owner.uid if owner else "")


def _claim_spec(wanted: _Wanted, path: str) -> ClaimSpec:
    options = [each for request in wanted.requests for each in _options(request)]
    unmodelled = {
        "a request for part of a device's capacity": any(each.capacity for each in options),
        "an allocationMode of a later release": any(
            e.allocation_mode not in ("", "ExactCount", "All") for e in options
        ),
        "a constraint other than matchAttribute": any(
            not each.match_attribute for each in wanted.constraints
        ),
    }
    return _shared(
        ClaimSpec(
            each_of(wanted.requests, _request, f"{path}.requests"),
            tuple(
                MatchAttribute(e.match_attribute, e.requests) for e in wanted.constraints if e.match_attribute
            ),
            tuple(name for name, present in unmodelled.items() if present),
        )
    )


@lru_cache(maxsize=4096)
def _shared(spec: ClaimSpec) -> ClaimSpec:
    return spec


def _options(request: _Request) -> tuple[_Exact, ...]:
    return request.first_available or (request.exactly or request,)


def _request(request: _Request) -> tuple[DeviceRequest, ...]:
    if request.exactly and request.first_available:
        raise InvalidInput(cause="it has both exactly and firstAvailable", fix="keep one of them")
    if request.first_available:
        return each_of(
            request.first_available, lambda e: _exact(e, f"{request.name}/{e.name}"), "firstAvailable"
        )
    try:
        return (_exact(request.exactly or request, request.name),)
    except InvalidInput as error:
        raise error.within(field="exactly") from None


def _exact(wire: _Exact, name: str) -> DeviceRequest:
    if not wire.device_class_name:
        raise InvalidInput(field="deviceClassName", cause="it is missing", fix="name a DeviceClass")
    if wire.allocation_mode.lower() in ("all", "exactcount"):
        one_of(wire.allocation_mode, ("ExactCount", "All"), "allocationMode")
    if (wire.count or 0) < 0:
        raise InvalidInput(field="count", cause=f"{wire.count} is negative", fix="use 1 or more")
    count = ALL if wire.allocation_mode == "All" else wire.count or 1
    selectors = tuple(each.cel.expression for each in wire.selectors)
    return DeviceRequest(name, wire.device_class_name, selectors, count, wire.admin_access)


def read_slice(raw: Json) -> ResourceSlice:
    wire = _slice(raw)
    spec, pool = wire.spec, wire.spec.pool
    devices = each_of(spec.devices, lambda each: _published(each, spec), "spec.devices")
    return ResourceSlice(
        wire.metadata.name,
        spec.driver,
        pool.name,
        spec.node_name,
        devices,
        pool.generation,
        pool.resource_slice_count,
    )


def _published(wire: _Device, spec: _SliceSpec) -> PublishedDevice:
    facts = wire.basic or wire
    typed = (
        (name, kind, value)
        for name, each in facts.attributes.items()
        for kind, value in (
            ("string", each.string),
            ("int", each.number),
            ("bool", each.truth),
            ("version", each.version),
        )
        if value is not None
    )
    device = described(
        spec.driver,
        1,
        {name: (kind, value) for name, kind, value in typed},
        {name: each.value for name, each in facts.capacity.items()},
    )
    unmodelled = {
        "devices that belong to no one node": not spec.node_name,
        "partitions of a device": facts.consumes_counters,
        "devices that several claims share": facts.allow_multiple_allocations,
    }
    tainted = any(each.effect in ("NoSchedule", "NoExecute") for each in facts.taints)
    return PublishedDevice(
        wire.name, device, tainted, next((name for name, so in unmodelled.items() if so), "")
    )


def described(
    driver: str, count: int, attributes: Mapping[str, tuple[str, object]], capacity: Mapping[str, object]
) -> Slice:
    """Devices in the one form in which equal ones compare equal."""

    def short(name: str) -> str:
        return name.removeprefix(f"{driver}/")

    def amount(name: str, quantity: object) -> str:
        try:
            size = milli(quantity)
        except InvalidInput as error:
            raise error.within(field=f"capacity.{name}.value") from None
        return f"{size}m" if size % 1000 else show(MEMORY, size // 1000)

    typed = (
        Attribute(short(name), kind, str(value).lower() if kind == "bool" else str(value))
        for name, (kind, value) in attributes.items()
    )
    sizes = (Attribute(short(name), "quantity", amount(name, each)) for name, each in capacity.items())
    return Slice(driver, count, tuple(sorted(typed)), tuple(sorted(sizes)))


def write_facts(device: Slice) -> Body:
    """A device's `attributes` and `capacity`, as a ResourceSlice has them."""

    def value(each: Attribute) -> object:
        return (
            int(each.value)
            if each.type == "int"
            else each.value == "true"
            if each.type == "bool"
            else each.value
        )

    facts = {
        "attributes": {each.name: {each.type: value(each)} for each in device.attributes},
        "capacity": {each.name: {"value": each.value} for each in device.capacity},
    }
    return {name: listed for name, listed in facts.items() if listed}
