"""Count the seconds in which a workload that has been up, and is still wanted, has no Ready replica."""

from collections import Counter

from provisor.model.pods import Pod
from provisor.simulate.objects import Objects


class Downtime:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._ready = Counter[tuple[str, str]]()
        self._down_since: dict[tuple[str, str], float] = {}
        self._past = 0.0
        for pod in objects.pods.values():
            self._watch(None, pod)
        objects.watchers.append(self._watch)

    @property
    def seconds(self) -> float:
        return self._past + sum(self._objects.clock.now - since for since in self._down_since.values())

    def _watch(self, before: Pod | None, after: Pod | None) -> None:
        pod, now = after or before, self._objects.clock.now
        if pod is None or pod.owner is None or not pod.is_replica:
            return
        key = pod.namespace, pod.owner.name
        was_up = self._ready[key] > 0
        self._ready[key] += bool(after and after.ready) - bool(before and before.ready)
        if self._ready[key] or not self._objects.wanted.get(key):
            self._past += now - self._down_since.pop(key, now)
        elif was_up:
            self._down_since[key] = now
