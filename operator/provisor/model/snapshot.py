"""Everything that one decision reads, and everything that it says."""

from provisor.model.actions import Action
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node, PodBudget, Unreadable
from provisor.model.groups import GroupVerdict, PodGroup, Queue
from provisor.model.instances import CloudView
from provisor.model.labels import Labels
from provisor.model.machines import Machine
from provisor.model.memo import Memo
from provisor.model.plan import Plan, Problem
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.settings import Settings
from provisor.model.values import EMPTY, FrozenMap, Value
from provisor.model.workloads import Workload


class Snapshot(Value, frozen=True):
    """It shows our own writes, even those that the watch has not delivered yet."""

    now: float = 0.0
    pods: tuple[Pod, ...] = ()
    nodes: tuple[Node, ...] = ()
    machines: tuple[Machine, ...] = ()
    provisioners: tuple[Provisioner, ...] = ()
    catalogs: FrozenMap[Catalog] = EMPTY  # by Provisioner; one that has none yet buys nothing
    daemons: tuple[Daemon, ...] = ()
    namespaces: FrozenMap[Labels] = EMPTY
    budgets: tuple[PodBudget, ...] = ()
    groups: tuple[PodGroup, ...] = ()
    queues: tuple[Queue, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()
    cloud: CloudView = CloudView()
    # Node name -> the Node as it was just before its pods were last read afresh, which `pods` includes.
    refreshed: FrozenMap[Node] = EMPTY
    settings: Settings = Settings()
    memo: Memo = Memo()
    window_closed: bool = True  # false while a batch of pods is still arriving, or none is due
    dry_run: bool = False  # admit and solve, and ask for no action: files and shadow mode
    replicas: FrozenMap[int] = EMPTY  # by namespace/Kind/name: what each ReplicaSet and StatefulSet wants
    workloads: FrozenMap[Workload] = EMPTY  # likewise, for the ReplicaSets of Deployments that want any pod
    load_balanced: bool = False  # some Service has node ports, so traffic may come in through any node
    proposes: bool = True  # false if nobody reads a dry run's `proposed`, which may then be incomplete


class StageError(Value, frozen=True):
    """A bug in one stage of a decision. The other stages' actions stand."""

    stage: str
    traceback: str


class Decision(Value, frozen=True):
    actions: tuple[Action, ...] = ()
    problem: Problem | None = None  # what the solver was asked, if it ran
    plan: Plan = Plan()  # its answer
    waiting: FrozenMap[Reason] = EMPTY  # by pod uid: unbound pods that were kept from the solver, and why
    held: FrozenMap[str] = EMPTY  # by pod uid: the node or Machine that an earlier plan keeps room on
    groups: tuple[GroupVerdict, ...] = ()
    stays: FrozenMap[Reason] = EMPTY  # by node name: why one of our nodes is not removed
    memo: Memo = Memo()  # for the next snapshot
    wake_at: float | None = None  # decide again by then, even if nothing changes
    solve_at: float | None = None  # close a batch window by then, even if no pod arrives
    proposed: tuple[Action, ...] = ()  # of a dry run: the writes that its plan would take, without events
    errors: tuple[StageError, ...] = ()  # stages that raised, and whose actions were dropped
    wants_room: bool = True  # false if a solve would have nothing to place, however much room there were
