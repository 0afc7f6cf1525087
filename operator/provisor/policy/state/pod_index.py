"""A snapshot's pods by uid, node and workload. Each index is made from the last, by the pods that differ."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeVar

from provisor.model.pods import Pod
from provisor.model.resources import Resources

T = TypeVar("T")
_RUN = 256  # pods that are compared in one step
_AMENDED_SHARE = 50  # once one pod in this many has changed, the mapping by uid is made anew
_FEWEST = 32  # pods, below which starting afresh is as quick


class Pods(tuple[Pod, ...]):
    """Pods in the snapshot's order. While none changes this stays the same object, and keeps its sums."""

    def kept(self, work_out: Callable[["Pods"], T]) -> T:
        """A result that depends on these pods alone."""
        kept: dict[Any, Any] = self.__dict__
        if work_out not in kept:
            kept[work_out] = work_out(self)
        result: T = kept[work_out]
        return result

    def kept_while(self, name: str, inputs: object, work_out: Callable[[], T]) -> T:
        """A result that depends on these pods, and on `inputs`."""
        entry = self.__dict__.get(name)
        result: T = entry[1] if entry and entry[0] == inputs else work_out()
        self.__dict__[name] = inputs, result
        return result

    @cached_property
    def movable(self) -> "Pods":
        """Those that a move would evict."""
        return Pods([pod for pod in self if pod.deleted is None and not pod.tied_to_node])

    @cached_property
    def lasting_requests(self) -> Resources:
        return Resources.total(pod.spec.requests for pod in self if pod.deleted is None)

    @cached_property
    def workers(self) -> list[Pod]:
        """A gang's pod counts until it is gone, so that a gang that restarts finds its nodes still there."""
        return [
            pod
            for pod in self
            if (pod.deleted is None or pod.group or pod.provisioning_request) and not pod.tied_to_node
        ]

    @cached_property
    def worker_uids(self) -> frozenset[str]:
        return frozenset([pod.uid for pod in self.workers])

    @cached_property
    def attached(self) -> int:
        return len(self) - sum([pod.detached for pod in self])

    @cached_property
    def ready(self) -> int:
        return sum([pod.ready and not pod.detached for pod in self])


NO_PODS = Pods()
Key = Callable[[Pod], Hashable]  # where a grouping files a pod; nowhere if the answer is false


class _Change(NamedTuple):
    before: Pod | None
    after: Pod | None


class _Amended(Mapping[str, Pod]):
    """Pods by uid, as an earlier mapping and what has changed since. To copy that would touch every pod."""

    def __init__(
        self, pods: tuple[Pod, ...], earlier: Mapping[str, Pod], since: dict[str, Pod | None]
    ) -> None:
        self._pods, self.earlier, self.since = pods, earlier, since

    def __getitem__(self, uid: str) -> Pod:
        if (pod := self.since[uid] if uid in self.since else self.earlier[uid]) is None:
            raise KeyError(uid)
        return pod

    def get(self, uid: str, default: Any = None) -> Any:
        return (self.since[uid] if uid in self.since else self.earlier.get(uid)) or default

    def __contains__(self, uid: object) -> bool:
        return self.get(str(uid)) is not None

    def __iter__(self) -> Iterator[str]:
        return (pod.uid for pod in self._pods)

    def __len__(self) -> int:
        return len(self._pods)


class PodIndex:
    """Never changed once it is handed out, but for groupings that are added when first asked for."""

    def __init__(self, pods: tuple[Pod, ...]) -> None:
        self.pods = pods
        self._groupings: dict[Key, dict[Any, Pods]] = {}

    @cached_property
    def by_uid(self) -> Mapping[str, Pod]:
        return {pod.uid: pod for pod in self.pods}

    def grouped(self, key: Key) -> Mapping[Any, Pods]:
        """`key` must be the same function each time. The order of the groups means nothing."""
        if (grouping := self._groupings.get(key)) is None:
            groups = defaultdict(list)
            for pod in self.pods:
                if name := key(pod):
                    groups[name].append(pod)
            grouping = self._groupings[key] = {name: Pods(pods) for name, pods in groups.items()}
        return grouping

    def after(self, pods: tuple[Pod, ...], changes: list[_Change], places: Mapping[str, int]) -> "PodIndex":
        index, known = PodIndex(pods), self.by_uid
        earlier, since = (known.earlier, known.since.copy()) if isinstance(known, _Amended) else (known, {})
        for before, after in changes:
            if pod := after or before:
                since[pod.uid] = after
        if len(since) * _AMENDED_SHARE < len(pods):
            index.by_uid = _Amended(pods, earlier, since)
        for key, grouping in list(self._groupings.items()):
            index._groupings[key] = _regrouped(grouping, key, changes, places)
        return index


def _regrouped(
    grouping: dict[Any, Pods], key: Key, changes: list[_Change], places: Mapping[str, int]
) -> dict[Any, Pods]:
    gone, come = defaultdict(set), defaultdict(list)
    for before, after in changes:
        if before and (name := key(before)):
            gone[name].add(before.uid)
        if after and (name := key(after)):
            come[name].append(after)
    if gone or come:
        grouping = grouping.copy()
    for name in {*gone, *come}:
        staying = [pod for pod in grouping.pop(name, ()) if pod.uid not in gone[name]]
        if members := staying + come[name]:
            grouping[name] = Pods(sorted(members, key=lambda pod: places[pod.uid]))
    return grouping


def _changes(old: tuple[Pod, ...], new: tuple[Pod, ...]) -> Iterator[_Change]:
    """A cache replaces a pod in its place and adds at its end. Any other order shows as many changes."""
    here = there = len(old) * (new[: len(old)] == old)
    while here < len(old):
        if old[here : here + _RUN] == new[there : there + _RUN]:
            passed = min(_RUN, len(old) - here)
            here, there = here + passed, there + passed
            continue
        for pod in old[here : here + _RUN]:
            here, other = here + 1, new[there] if there < len(new) else None
            if other is pod:
                there += 1
            elif other and other.uid == pod.uid:
                there += 1
                yield _Change(pod, other)
            else:
                yield _Change(pod, None)
    yield from (_Change(None, pod) for pod in new[there:])


class _Latest:
    """The index that was last asked for. What it gives depends only on the pods, whatever came before."""

    def __init__(self) -> None:
        self._lock, self._index, self._numbers = threading.Lock(), PodIndex(()), count()
        self._places: dict[str, int] = {}  # by uid, rising in the order of the pods

    def index_of(self, pods: tuple[Pod, ...]) -> PodIndex:
        if len(pods) < _FEWEST:
            return PodIndex(pods)
        with self._lock:
            if pods is not self._index.pods:
                places, self._places = self._places, {}
                self._index, self._places = self._followed(pods, places) or (PodIndex(pods), {})
            return self._index

    def _followed(
        self, pods: tuple[Pod, ...], places: dict[str, int]
    ) -> tuple[PodIndex, dict[str, int]] | None:
        """None if too much has changed, or if two pods have one uid."""
        old, most = self._index, len(pods) // 3
        changes = [each for each, _ in zip(_changes(old.pods, pods), range(most), strict=False)]
        if len(changes) == most:
            return None
        places = places or {pod.uid: next(self._numbers) for pod in old.pods}
        if len(places) < len(old.pods):
            return None
        for before, after in changes:
            if before and not after:
                del places[before.uid]
            elif after and not before:
                places[after.uid] = next(self._numbers)
        return (old.after(pods, changes, places), places) if len(places) == len(pods) else None


index_of = _Latest().index_of
