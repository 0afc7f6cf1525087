"""The solver's question and its answer."""

from provisor.model.billing import Spend
from provisor.model.catalog import Bins, Choice, InstanceType
from provisor.model.cluster import Node
from provisor.model.labels import Labels, Taint
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.resources import MICROS, NOTHING, UNLIMITED, Limits, Resources, micros
from provisor.model.spot import SpotUse
from provisor.model.values import EMPTY, FrozenMap, Value


class Pool(Value, frozen=True):
    """A Provisioner that can buy now."""

    provisioner: Provisioner
    # As they would launch (kubelet settings, devices, corrections, outages), but not yet
    # filtered by the Provisioner's requirements and labels. Pools often share one tuple.
    types: tuple[InstanceType, ...]
    room: Limits = UNLIMITED  # what is left of its limits
    spot_use: SpotUse = SpotUse()  # of the machines that it has, if `Provisioner.spot` caps them
    # The solver sets these two for itself, as it searches.
    spot_pool_cpu: int | None = None  # the most in one spot pool
    discount: float = 0.0  # the share that it takes off on-demand prices


class Host(Value, frozen=True):
    """An existing or in-flight node, as it will be once started: without passing taints or our cordon.

    Room is also kept on it for each daemon that belongs there and is not among `pods`.
    """

    node: Node
    pods: tuple[Pod, ...] = ()  # unfinished pods that are bound to it, or that it holds room for
    closed: bool = False  # takes no pod, yet is still a topology domain and its pods still count
    bins: FrozenMap[Bins] = EMPTY  # on top of KNOWN_BINS


class Gang(Value, frozen=True):
    """Pods of `Problem.pods` that are placed all together or not at all."""

    name: str
    pods: tuple[str, ...]  # uids
    topology_key: str = ""  # keep them within one value of this label
    topology_required: bool = True
    topology_value: str = ""  # the value, where members that are already placed have fixed it


class Uniform(Value, frozen=True):
    """Pods of `Problem.pods` whose nodes all have one value of a label."""

    gang: str  # the rules of one gang are settled together
    pods: tuple[str, ...]  # uids
    key: str
    value: str = ""  # where members that are already placed have fixed it
    # If false, a node without the label will do, and the rule lapses where the pods select different values.
    strict: bool = True


class Spare(Value, frozen=True):
    """Room that a Provisioner should have beyond its pods'. It comes after them, and within the limits."""

    provisioner: str
    headroom: Resources = NOTHING  # to be left free on its hosts and new machines
    capacity: Resources = NOTHING  # the least that its new machines add up to; under NODES, their number
    taints: tuple[Taint, ...] = ()  # those of its nodes that do not make their room useless


class Problem(Value, frozen=True):
    pods: tuple[Pod, ...]  # the demand; `pod.node` is ignored
    pools: tuple[Pool, ...] = ()
    hosts: tuple[Host, ...] = ()
    daemons: tuple[Daemon, ...] = ()
    namespaces: FrozenMap[Labels] = EMPTY
    gangs: tuple[Gang, ...] = ()  # most deserving first
    room: Limits = UNLIMITED  # what is left of the cluster-wide cap
    priority_cutoff: int | None = None  # a pod below it may use a host, and buys nothing
    pay_for_preferences: bool = False
    max_choices: int = 20
    spare: tuple[Spare, ...] = ()
    covered: float = 0.0  # the list price of new on-demand machines that savings plans have paid for
    max_spot_choices: int = 0  # if more than `max_choices`: for a spot machine, up to twice its price
    uniform: tuple[Uniform, ...] = ()


class NewMachine(Value, frozen=True):
    name: str  # <provisioner>-<number>, and no host's name
    provisioner: str
    # Cheapest first, counting savings plans and the risk of spot; the plan is priced at the first. Each holds
    # the pods and keeps their rules, and the limits hold whichever the cloud picks for every machine.
    choices: tuple[Choice, ...]
    requests: Resources = NOTHING  # of its pods and daemons
    labels: Labels = EMPTY  # values chosen for the Provisioner's own requirement keys


class Placement(Value, frozen=True):
    pod: Pod
    node: str  # a NewMachine or a host


class Unplaced(Value, frozen=True):
    pod: Pod
    reason: Reason


class Plan(Value, frozen=True):
    machines: tuple[NewMachine, ...] = ()
    placements: tuple[Placement, ...] = ()  # in an order in which the scheduler could bind them
    unplaced: tuple[Unplaced, ...] = ()
    domains: FrozenMap[str] = EMPTY  # gang -> the value of its topology key that it is kept within
    spare_on: tuple[str, ...] = ()  # the hosts and machines that hold some of `Problem.spare`
    short: FrozenMap[Resources] = EMPTY  # by Provisioner: how much of that has no place

    @property
    def cost(self) -> float:
        return sum(micros(machine.choices[0].price) for machine in self.machines) / MICROS

    @property
    def spend(self) -> Spend:
        return Spend.of(machine.choices[0] for machine in self.machines)


class FunnelStep(Value, frozen=True):
    rule: str
    removed: int  # offerings that had passed every earlier step


class Funnel(Value, frozen=True):
    """How one Provisioner's offerings fall away for one pod."""

    provisioner: str
    offerings: int
    steps: tuple[FunnelStep, ...] = ()  # only those that removed any
    left: int = 0
    cheapest: Choice | None = None  # of those left
    hint: str = ""  # when none is left: the one change that would give the cheapest offering
