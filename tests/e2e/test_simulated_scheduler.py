"""The simulated scheduler and ReplicaSet choose as the real ones do."""

from collections import Counter

from provisor.kube import kinds
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.labels import Taint
from provisor.simulate import World
from tests import builders
from tests.e2e.harness import deployment, wait_for

SOFT = {"key": keys.RECLAIMING, "effect": "PreferNoSchedule"}
# CPUs, zone, and whether it is softly tainted. No two ever score alike, or the real one draws lots.
NODES = {"n1": (8, "a", False), "n2": (5, "a", False), "n3": (3, "b", False), "n4": (16, "c", True)}


def test_replicas_come_to_the_same_nodes_and_leave_the_same_nodes(cluster):
    world = World(Catalog("none", ()))
    for name, (cpu, zone, soft) in NODES.items():
        cluster.add_node(name, cpu, f"{4 * cpu}Gi", {keys.ZONE: zone}, [SOFT] * soft)
        world.add(builders.node(name, cpu, 4 * cpu, zone=zone, taints=[Taint(**SOFT)] * soft))

    def scale(replicas):
        cluster.apply(deployment("web", replicas, "1", "1Gi"))
        world.scale(builders.pod("web", 1, 1), replicas)
        world.run(5)

        def homes():
            living = [each for each in cluster.pods() if "deletionTimestamp" not in each["metadata"]]
            nodes = [each["spec"].get("nodeName") for each in living]
            return len(nodes) == replicas and all(nodes) and Counter(nodes)

        assert wait_for(homes, f"{replicas} pods to be bound") == Counter(p.node for p in world.pods.values())

    for replicas in range(1, 19):
        scale(replicas)
    # The most crowded node loses its pods first, all of them, unless a deletion cost says otherwise.
    scale(10)
    last = {"metadata": {"annotations": {keys.DELETION_COST: "-1"}}}
    for each in cluster.pods():
        if each["spec"]["nodeName"] == "n4":
            cluster.client.patch(kinds.POD, each["metadata"]["name"], last, "default")
    for each in world.objects.pods_on("n4"):
        world.objects.edit_pod(each.uid, our_deletion_cost=-1)
    scale(8)
