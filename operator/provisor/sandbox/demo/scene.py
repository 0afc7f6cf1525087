"""What the demo's cluster looks like at one moment."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from provisor.api.machines import read_machine
from provisor.api.pods import read_pod
from provisor.kube import Body, Client, Mirror, Watcher, kinds
from provisor.model.machines import Machine, Phase
from provisor.model.pods import Pod
from provisor.model.resources import Resources


@dataclass(frozen=True, slots=True)
class Scene:
    machines: tuple[Machine, ...] = ()
    pods: tuple[Pod, ...] = ()
    held_because: str = ""  # the words on the PodGroup, while it is not admitted

    @property
    def cost(self) -> float:
        return sum(machine.price for machine in self.machines if machine.status.launched)

    @property
    def settled(self) -> bool:
        """Nothing is starting, moving or leaving."""
        return all(state_of(pod) == "running" for pod in self.pods) and all(
            phase_of(machine) == Phase.READY for machine in self.machines
        )

    def apps(self) -> dict[str, Counter[str]]:
        """How many pods of each app are in each state."""
        counts: dict[str, Counter[str]] = {}
        for pod in self.pods:
            counts.setdefault(pod.labels.get("app", pod.name), Counter())[state_of(pod)] += 1
        return dict(sorted(counts.items()))

    def count(self, state: str) -> int:
        return sum(state_of(pod) == state for pod in self.pods)

    def bought_by(self, provisioner: str) -> "Scene":
        return Scene(tuple(machine for machine in self.machines if machine.provisioner == provisioner))

    def used_on(self, machine: Machine) -> Resources:
        node = machine.status.node
        return Resources.total(pod.spec.requests for pod in self.pods if node and pod.node == node)


def state_of(pod: Pod) -> str:
    return "gated" if pod.gates else "running" if pod.ready else "pending"


def phase_of(machine: Machine) -> Phase:
    """To the eye a Machine drains from when its pods begin to move, which is before it is deleted."""
    leaving = machine.deleted or (machine.status.disruption and machine.status.disruption.leaving)
    return Phase.DRAINING if leaving and machine.status.phase == Phase.READY else machine.status.phase


class Camera:
    """Keeps the latest Scene of a cluster."""

    def __init__(self) -> None:
        self._stale = True
        self._scene = Scene()
        self._mirrors = {kind: Mirror(self._changed) for kind in (kinds.MACHINE, kinds.POD, kinds.POD_GROUP)}

    @contextmanager
    def following(self, client: Client) -> Iterator[None]:
        watchers = [Watcher(client, kind, mirror) for kind, mirror in self._mirrors.items()]
        try:
            for watcher in watchers:
                watcher.start()
            yield
        finally:
            for watcher in watchers:
                watcher.stop()

    def scene(self) -> Scene:
        if self._stale:
            self._stale = False
            machines = map(read_machine, self._mirrors[kinds.MACHINE].items())
            pods = (read_pod(msgspec.json.encode(body)) for body in self._mirrors[kinds.POD].items())
            self._scene = Scene(
                tuple(sorted(machines, key=lambda machine: (machine.created, machine.name))),
                tuple(pod for pod in pods if pod.deleted is None and not pod.finished),
                " ".join(map(_why_held, self._mirrors[kinds.POD_GROUP].items())),
            )
        return self._scene

    def _changed(self) -> None:
        self._stale = True


def _why_held(group: Body) -> str:
    conditions = group.get("status", {}).get("conditions", ())
    refusals = (each for each in conditions if each["type"] == "Admitted" and each["status"] == "False")
    return next((str(each["message"]) for each in refusals), "")
