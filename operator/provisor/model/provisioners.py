"""Provisioners: what may be bought, and what buying has taught us."""

from provisor.model.catalog import Scope
from provisor.model.devices import LearnedSlices
from provisor.model.disruption import DisruptionPolicy, EvictionCount, Share
from provisor.model.labels import Requirement
from provisor.model.outcomes import Backoff
from provisor.model.resources import NOTHING, UNLIMITED, Limits, Resources, Usage
from provisor.model.spot import Interruptions, SpotCaps
from provisor.model.template import Template
from provisor.model.values import EMPTY, FrozenMap, Value


class Outage(Value, frozen=True):
    """Offerings that are hidden for a while. It is remembered past `until`, so that waits can grow."""

    scope: Scope
    until: float
    reason: str
    strikes: int = 1
    shared: bool = False  # the cloud is out of stock, so it holds for every Provisioner
    soft: bool = False  # only avoided: it is still bought for pods that nothing else can serve


class Measurement(Value, frozen=True):
    """What new nodes of one type lacked that neither the catalog nor the DaemonSets foretold."""

    at: float  # when it last changed
    overhead: Resources = NOTHING  # the requests of static pods, and of daemons that came unforeseen
    devices: Resources = NOTHING  # how many were advertised, where that was fewer than declared


class ProvisionerStatus(Value, frozen=True):
    """The part of the status that the loop owns. Conditions belong to the resource handler."""

    usage: Usage = Usage()
    outages: tuple[Outage, ...] = ()
    observed: FrozenMap[Resources] = EMPTY  # instance type -> allocatable, where it is not as listed
    generation: int = 0  # the spec that the other fields were learned under
    measured: FrozenMap[Measurement] = EMPTY  # by instance type
    backoffs: tuple[Backoff, ...] = ()
    evictions: tuple[EvictionCount, ...] = ()  # only under a budget that is a rate
    shortfall: Resources = NOTHING  # of its headroom and minimum
    interruptions: tuple[Interruptions, ...] = ()
    slices: FrozenMap[LearnedSlices] = EMPTY  # by instance type


class Provisioner(Value, frozen=True):
    name: str
    template: Template = Template()
    # A requirement with In values on a key that no instance type has lets the solver choose that label.
    requirements: tuple[Requirement, ...] = ()
    weight: int = 0
    limits: Limits = UNLIMITED
    machine_overhead: float = 0.0
    disruption: DisruptionPolicy = DisruptionPolicy()
    expire_after: float | None = None
    termination_grace: float | None = None  # a drain overrides every guard this long after it began
    problem: str = ""  # why it is not Ready. It then buys nothing and disrupts nothing; its Machines stay
    status: ProvisionerStatus = ProvisionerStatus()
    uid: str = ""
    version: str = ""
    generation: int = 0
    deleted: float | None = None
    preference_tolerance: float = 2.0  # percent: how much more a plan may cost to spread and keep soft rules
    headroom: FrozenMap[Share] = EMPTY  # by resource: kept free, as an amount or a share of what is requested
    minimum: Resources = NOTHING  # the least capacity of its machines, and under NODES their least number
    spot: SpotCaps = SpotCaps()
