"""The spare room on open nodes, as arrays. It knows resources and taints, and no other rule."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from provisor.model.labels import Taint, Toleration, untolerated
from provisor.model.plan import Host
from provisor.model.pods import PodSpec
from provisor.solver.hosts import summaries_of

Floats = NDArray[np.float64]
_MOST_SLOTS = 1e6


class SpareRoom:
    """The free room on open hosts, in the resources that `specs` ask for."""

    def __init__(self, hosts: Iterable[Host], specs: Iterable[PodSpec]) -> None:
        self.names = sorted({name for spec in specs for name in spec.requests})
        self.hosts = [each for each in hosts if not each.closed and not each.node.unschedulable]
        self.index = {each.node.name: at for at, each in enumerate(self.hosts)}
        free = self.matrix([each.free for each in summaries_of(self.hosts)])
        self.free: Floats = np.maximum(free, 0)  # (hosts, resources)
        taints: dict[tuple[Taint, ...], int] = {}
        self._tainted = np.array(
            [taints.setdefault(each.node.taints, len(taints)) for each in self.hosts], int
        )
        self._taints = list(taints)
        self._tolerated: dict[tuple[Toleration, ...], NDArray[np.bool_]] = {}

    def matrix(self, amounts: Sequence[Mapping[str, int]]) -> Floats:
        rows = [[each.get(name, 0) for name in self.names] for each in amounts]
        return np.array(rows, float).reshape(len(amounts), len(self.names))

    def tolerated(self, spec: PodSpec) -> NDArray[np.bool_]:
        if spec.tolerations not in self._tolerated:
            passes = np.array([untolerated(each, spec.tolerations) is None for each in self._taints], bool)
            self._tolerated[spec.tolerations] = passes[self._tainted]
        return self._tolerated[spec.tolerations]

    def slots(self, specs: Sequence[PodSpec]) -> NDArray[np.float32]:
        """How many pods of each spec each host has room for."""
        slots = np.array([self.tolerated(each) for each in specs], np.float32) * _MOST_SLOTS
        slots = slots.reshape(len(specs), len(self.hosts))
        for needs, free in zip(self.matrix([each.requests for each in specs]).T, self.free.T, strict=True):
            asking = needs > 0
            slots[asking] = np.minimum(slots[asking], np.floor(free / needs[asking, None]))
        return slots
