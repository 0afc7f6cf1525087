"""What the operator does on a management cluster, whichever controllers run there."""

from provisor.cloud.clusterapi import names
from provisor.cloud.clusterapi.bodies import at, labels_of
from provisor.kube import kinds
from provisor.model import keys
from tests.cloud.clusterapi import objects
from tests.e2e.clusterapi.stand_ins import left_behind
from tests.e2e.harness import pod, provisioner, wait_for

OFFERINGS = [
    *objects.offered("cheap", 4, "1"),
    *objects.offered("dear", 4, "1.5"),
    *objects.offered("unpriced", 64, None),
]
EAGER = provisioner(
    disruption={"consolidateAfter": "0s", "evictionPrice": "0", "budgets": [{"nodes": "100%"}]}
)


def gang(name, size, cpu):
    group = {
        "apiVersion": keys.API_VERSION,
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": size},
    }
    return [group, *(pod(f"{name}-{n}", cpu, labels={keys.GROUP_LABELS[0]: name}) for n in range(size))]


def sold(cluster):
    """The MachineDeployment of each Node that has been taken in."""
    return sorted(filter(None, (labels_of(each).get(names.DEPLOYMENT) for each in cluster.nodes())))


def condition(cluster, kind):
    listed = at(cluster.client.get(kinds.PROVISIONER, "general"), "status.conditions") or ()
    return next((f"{each['reason']}: {each['message']}" for each in listed if each["type"] == kind), "")


def empty(cluster, management, rack):
    """Delete all work, and wait until nothing is left of any machine."""
    cluster.kubectl("delete", "deployments,podgroups.provisor.dev,pods", "--all", "--wait=false")
    wait_for(
        lambda: not (cluster.machines() or cluster.nodes() or rack.running() or left_behind(management)),
        "nothing to be left",
        120,
    )
