"""Hints that one decision leaves for the next. Losing them costs repeated work or a later move.

They hold values, never hashes of them, so a snapshot replays the same in any process.
"""

from math import inf

from provisor.model.plan import Gang, Problem, Uniform, Unplaced
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.values import EMPTY, FrozenMap, Value

Fingerprint = tuple[object, ...]  # the inputs of a computation, which is skipped while they stay equal
Yielding = FrozenMap[frozenset[str]]  # by Provisioner: the pods that it gives its spare room up to


class Activity(Value, frozen=True):
    """The pods on a node, and when one last came or went."""

    pods: frozenset[str]  # uids
    digest: str  # of those uids
    since: float
    load: tuple[float, ...] = ()  # the requested shares of its resources at `steady_since`
    steady_since: float = 0.0  # when those last changed by more than a little


class Attempt(Value, frozen=True):
    """A set of nodes that the solver found no way to remove."""

    at: float
    revision: int | None  # of the cluster at that time; None if other nodes had no bearing on it
    reason: Reason
    until: float = inf  # when time alone makes the move worth its price


class SearchMemo(Value, frozen=True):
    """What the last search for a move was asked, and what it found."""

    cluster: Fingerprint = ()
    revision: int = 0  # counts the changes of `cluster`
    market: Fingerprint = ()
    searched_at: float | None = None
    exhausted: Fingerprint | None = None  # the question to which nothing was left to try
    reasons: FrozenMap[Reason] = EMPTY  # by node
    attempts: FrozenMap[Attempt] = EMPTY


class SelectionMemo(Value, frozen=True):
    """Why each node stayed when all were last looked over."""

    inputs: Fingerprint | None = None
    again_at: float | None = None  # when time alone may change the answer
    stays: FrozenMap[Reason] = EMPTY
    search: SearchMemo = SearchMemo()
    outdated: frozenset[str] = frozenset()  # the nodes that are to be replaced


class ReclaimMemo(Value, frozen=True):
    """When the soft taints and the deletion costs were last worked out, and from what."""

    inputs: Fingerprint | None = None
    at: float = 0.0
    outdated: frozenset[str] = frozenset()
    burst_since: float | None = None  # since when many pods have been waiting for their Machines


class Feasible(Value, frozen=True):
    """Which pods of some gangs the solver leaves out on one emptied cluster."""

    cluster: Problem
    unplaced: tuple[tuple[tuple[tuple[Pod, ...], Gang, tuple[Uniform, ...]], tuple[Unplaced, ...]], ...]


class Memo(Value, frozen=True):
    activity: FrozenMap[Activity] = EMPTY  # by Machine
    selection: SelectionMemo = SelectionMemo()
    feasible: tuple[Feasible, ...] = ()
    reclaim: ReclaimMemo = ReclaimMemo()
    yielding: Yielding = EMPTY
    backlog_until: float = 0.0  # before this, time alone changes nothing for the groups that wait in line
    in_the_way: frozenset[str] = frozenset()  # idle Machines that hold a limit against a gang
    moved: FrozenMap[float] = EMPTY  # by uid: when a pod was first seen as the successor of an evicted one
