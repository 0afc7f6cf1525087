"""The groups that simply run. Most are of this kind, and a decision only adds up what they hold."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

from provisor.model.groups import GroupPhase, PodGroup, Source
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.gangs.status import RUNNING
from provisor.policy.state import Cluster


class Steady:
    def __init__(self, cluster: Cluster, queues: Hierarchy, victims: Collection[str]) -> None:
        self.pods: dict[str, Sequence[Pod]] = {}  # by the group's key
        self.counts = Counter[str]()  # by queue
        self._asked: dict[tuple[str, str], list[Resources]] = defaultdict(list)
        self._queues, self._victims, self._live = queues, victims, not cluster.snapshot.dry_run
        self._usable: dict[tuple[str, str], bool] = {}
        self._going = {each.status.node for each in cluster.machines.values() if each.deleted is not None}

    def take(self, key: str, group: PodGroup, pods: Sequence[Pod]) -> bool:
        """Count a group in, if its stored status is all that there is to say of it."""
        status, count = group.status, len(pods)
        if not (
            status.phase is GroupPhase.RUNNING
            and status.running == count >= group.min_member
            and status.reason == RUNNING
            and status.expected == group.min_member
            and not status.succeeded
            and self._live
            and group.source is Source.PROVISOR
            and not (group.min_roles or group.problem or group.ignored or status.failed or status.below_since)
            and group.deleted is None
            and bool(group.topology_key) == bool(status.domain)
            and key not in self._victims
        ):
            return False
        asked = []
        for pod in pods:
            if not pod.node or pod.deleted is not None or pod.node in self._going or pod.finished:
                return False
            asked.append(pod.spec.requests)
        if (place := (group.queue, group.namespace)) not in self._usable:
            self._usable[place] = not self._queues.obstacle(*place)
        if not (asked and self._usable[place]) or _is_promised_more(group.min_resources, *asked):
            return False
        self.pods[key] = pods
        self.counts[group.queue] += 1
        self._asked[place] += asked
        return True

    def allocated(self) -> dict[tuple[str, str], Resources]:
        """By queue and namespace."""
        return {place: _total(*asked) for place, asked in self._asked.items()}


@lru_cache(maxsize=256)
def _total(*asked: Resources) -> Resources:
    return Resources.total(asked)


@lru_cache(maxsize=4096)
def _is_promised_more(promised: Resources | None, *asked: Resources) -> bool:
    return bool(promised and promised.beyond(Resources.total(asked)))
