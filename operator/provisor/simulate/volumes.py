"""A storage class of zonal volumes, each made where the first pod that claims it is about to run."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.pods import Pod, Volume
from provisor.simulate.objects import Objects


class Volumes:
    """It serves the pods that are created with `claims` and without `volumes`."""

    def __init__(self, objects: Objects) -> None:
        self.zones: dict[str, str] = {}  # by claim, as namespace/name: where its volume was made
        self._objects = objects
        self._served: set[str] = set()  # claims
        self._selected: dict[str, tuple[str, float]] = {}  # by claim: the node, and since when
        self._alarms: set[float] = set()

    def admit(self, pod: Pod) -> Pod:
        if not pod.claims or pod.volumes:
            return pod
        self._served.update(_claims(pod))
        return self._resolved(pod)

    def missing(self, pod: Pod) -> list[str]:
        """The claims of a pod that have no volume yet."""
        return [claim for claim in _claims(pod) if claim in self._served and claim not in self.zones]

    def select(self, pod: Pod, node: Node) -> None:
        for claim in self.missing(pod):
            self._selected.setdefault(claim, (node.name, self._objects.clock.now))
        self._publish()
        self.run()

    def run(self) -> None:
        """Make the volumes that are due, and give up those whose node has gone."""
        objects, before = self._objects, len(self._selected)
        for claim, (name, since) in list(self._selected.items()):
            due = since + objects.faults.volume_seconds
            if name not in objects.nodes:
                del self._selected[claim]
            elif due <= objects.clock.now:
                self.zones[claim] = objects.nodes[name].labels[keys.ZONE]
                del self._selected[claim]
            elif due not in self._alarms:
                self._alarms.add(due)
                objects.clock.at(due, objects.next_version)
        if len(self._selected) < before:
            self._publish()

    def _publish(self) -> None:
        for uid in list(self._objects.unbound):
            pod = self._objects.pods[uid]
            if self._served.intersection(_claims(pod)) and (resolved := self._resolved(pod)) != pod:
                self._objects.store_pod(resolved)

    def _resolved(self, pod: Pod) -> Pod:
        volumes = tuple(Volume(claim, terms=self._terms(claim)) for claim in _claims(pod))
        selected = (self._selected[claim][0] for claim in _claims(pod) if claim in self._selected)
        return replace(pod, volumes=volumes, selected_node=next(selected, ""))

    def _terms(self, claim: str) -> tuple[NodeTerm, ...]:
        if claim in self.zones:
            return (NodeTerm((Requirement(keys.ZONE, "In", (self.zones[claim],)),)),)
        if claim in self._selected:
            return (NodeTerm(fields=(Requirement("metadata.name", "In", (self._selected[claim][0],)),)),)
        return ()


def _claims(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in pod.claims]
