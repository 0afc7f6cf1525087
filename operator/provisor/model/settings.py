"""The settings that decisions depend on. Durations are in seconds."""

from fractions import Fraction

from provisor.model.billing import SavingsPlan
from provisor.model.resources import UNLIMITED, Limits
from provisor.model.values import EMPTY, FrozenMap, Value


class Timeouts(Value, frozen=True):
    launch: float = 300.0
    registration: float = 900.0
    initialization: float = 900.0
    daemons: float = 30.0  # for daemon pods to be bound on a new node
    order: float = 120.0  # for pods earlier in the plan, before later ones are let in regardless
    reservation: float = 60.0  # for planned pods to bind, counted from their release
    nomination: float = 120.0  # for a preempting pod to bind, before it is demand again
    drain: float = 600.0  # before a drain is reported as stuck; only a termination grace period forces one
    termination: float = 300.0  # before a termination is reported as stuck
    out_of_stock: float = 180.0  # how long an offering stays hidden
    backoff: float = 30.0  # the first wait after a failure; it grows
    orphan: float = 30.0  # the least age of an instance that is removed as an orphan
    gang: float = 900.0  # for all of a gang's machines to be ready
    admission: float = 600.0  # for the pods of an admitted group to appear
    starvation: float = 300.0  # at the head of its line, before no other group may pass a waiting one
    unready: float = 600.0  # before a NotReady node is replaced
    load_balancer: float = 30.0  # for load balancers to stop sending to a node, before it is terminated


class Settings(Value, frozen=True):
    steering: bool = True
    paused: bool = False  # start no disruption of our own choosing
    limits: Limits = UNLIMITED  # over all Provisioners
    overcommit: Fraction = Fraction(6, 5)
    overcommit_by_resource: FrozenMap[Fraction] = EMPTY
    observe_volcano: bool = False  # a Volcano scheduler owns Volcano's groups and queues
    priority_cutoff: int | None = -10
    pay_for_preferences: bool = False
    timeouts: Timeouts = Timeouts()
    savings_plans: tuple[SavingsPlan, ...] = ()
    detect_volcano: bool = False  # observe while a Volcano scheduler is found, and own otherwise
