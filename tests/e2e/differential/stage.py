"""Ask the real scheduler about one pod and one node at a time."""

import itertools
import time

from provisor.kube import kinds
from tests.e2e.differential.cases import BACKGROUND, manifest
from tests.e2e.harness import wait_for

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_SENTINEL = "sentinel"


def name_of(body):
    return body["metadata"]["name"]


def address(body):
    return name_of(body), body["metadata"].get("namespace")


class Stage:
    def __init__(self, cluster):
        self.client = cluster.client
        self.pause = 0.0  # for the scheduler's caches, which nothing outside can observe in full
        self._kinds = {}
        self._made = []
        self._rounds = itertools.count()
        self.background = [self.client.create(self._kind(each), each) for each in BACKGROUND]
        # With no CPU and no topology label, it takes no pod of a case and is no domain.
        cluster.add_node(_SENTINEL, cpu="0")
        self.client.patch(kinds.NODE, _SENTINEL, {"metadata": {"labels": None}})

    def _kind(self, body):
        if body["kind"] not in self._kinds:
            self._kinds[body["kind"]] = self.client.kind_of(body)
        return self._kinds[body["kind"]]

    def create(self, *bodies):
        for body in bodies:
            self.client.create(self._kind(body), body)
            self._made.append(body)
            if body["kind"] == "Node":  # admission has added a not-ready taint
                self.client.patch(kinds.NODE, name_of(body), {"spec": body["spec"]})

    def clear(self):
        for body in sorted(self._made, key=lambda each: each["kind"] != "DaemonSet"):
            self.client.delete(self._kind(body), *address(body), grace=0)
        for body in self.client.list(kinds.POD, "agents"):
            self.client.delete(kinds.POD, *address(body), grace=0)
        self._made.clear()

    def objects(self, prefix):
        """What the API server holds of one case."""
        wanted = [kinds.NODE, kinds.CSI_NODE, kinds.DAEMON_SET, kinds.POD]
        wanted += [
            kinds.PERSISTENT_VOLUME,
            kinds.PERSISTENT_VOLUME_CLAIM,
            kinds.RESOURCE_SLICE,
            kinds.RESOURCE_CLAIM,
        ]
        found = [body for kind in wanted for body in self.client.list(kind)]
        return [*self.background, *(body for body in found if name_of(body).startswith(f"{prefix}-"))]

    def catch_up(self):
        """Return once the scheduler has seen every change to a node so far; it sees them in order."""
        time.sleep(self.pause)
        mark = {"round": str(next(self._rounds))}
        self.client.patch(kinds.NODE, _SENTINEL, {"metadata": {"labels": mark}})
        containers = [{"name": "main", "image": "app"}]
        spec = {"containers": containers, "nodeSelector": mark, "tolerations": [{"operator": "Exists"}]}
        pod = self.client.create(kinds.POD, manifest("Pod", f"round-{mark['round']}", spec=spec))
        wait_for(lambda: self.client.get(kinds.POD, *address(pod))["spec"].get("nodeName"), "the scheduler")
        self.client.delete(kinds.POD, *address(pod), grace=0)

    def await_claims(self, pods):
        """Return once each of these pods has had its own claims made."""
        for pod in pods:
            if any("resourceClaimTemplateName" in each for each in pod["spec"].get("resourceClaims", ())):
                wait_for(
                    lambda pod=pod: self.client.get(kinds.POD, *address(pod))["status"].get(
                        "resourceClaimStatuses"
                    ),
                    f"the claims of {name_of(pod)}",
                )

    def allocated(self, prefix):
        claims = self.client.list(kinds.RESOURCE_CLAIM)
        return {
            name_of(e)
            for e in claims
            if name_of(e).startswith(f"{prefix}-") and e["status"].get("allocation")
        }

    def offer(self, name, namespace, node):
        """The node that a gated pod is given once let go, or None, and the scheduler's words.

        The scheduler tries a nominated node first. A selector or a taint would also steer the pod,
        but they change which nodes a spread counts.
        """
        time.sleep(self.pause)
        self.client.patch(
            kinds.POD, name, {"status": {"nominatedNodeName": node}}, namespace, subresource="status"
        )
        self.client.patch(kinds.POD, name, {"spec": {"schedulingGates": None}}, namespace)
        return wait_for(lambda: self._verdict(name, namespace), f"a verdict on {name}")

    def _verdict(self, name, namespace):
        pod = self.client.get(kinds.POD, name, namespace)
        if node := pod["spec"].get("nodeName"):
            return node, "bound"
        for volume in pod["spec"].get("volumes", []):
            # Nothing provisions volumes here, so such a pod gets no further than having room kept for it.
            claim = volume.get("persistentVolumeClaim", {}).get("claimName", f"{name}-{volume['name']}")
            metadata = self.client.get(kinds.PERSISTENT_VOLUME_CLAIM, claim, namespace)["metadata"]
            if node := metadata.get("annotations", {}).get(SELECTED_NODE):
                return node, "provisioning"
        for condition in pod["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return None, condition["message"]
        return None
