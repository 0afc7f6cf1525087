"""The manual's way from Karpenter and back, run as written. The test itself stands in for Karpenter."""

from provisor.kube import kinds
from provisor.model import keys
from provisor.sandbox.cluster import PROVISOR
from tests.e2e import fleet
from tests.e2e.harness import deployment, wait_for
from tests.e2e.test_shadow import NODE_POOLS
from tests.manual import blocks

POOL = "karpenter.sh/nodepool"
SUBNETS = [{"tags": {"karpenter.sh/discovery": "test"}}]
CLASS = {"instanceProfile": "nodes", "subnetSelectorTerms": SUBNETS, "securityGroupSelectorTerms": SUBNETS}


def test_a_pool_moves_over_and_back_with_no_edit_of_a_workload(cluster):
    crd = NODE_POOLS.partition("---")[0]
    classes = crd.replace("karpenter.sh", "karpenter.k8s.aws").replace("nodepools", "ec2nodeclasses")
    cluster.apply(crd, classes.replace("NodePool", "EC2NodeClass"))
    spec = CLASS | {"amiSelectorTerms": [{"alias": "al2023@latest"}]}
    cluster.apply(
        {
            "apiVersion": "karpenter.k8s.aws/v1",
            "kind": "EC2NodeClass",
            "metadata": {"name": "c"},
            "spec": spec,
        }
    )
    for name in ("general", "batch"):
        spec = {"template": {"spec": {"nodeClassRef": {"name": "c"}}}, "limits": {"cpu": "100"}}
        cluster.apply(
            {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}
        )
        cluster.add_node(f"theirs-{name}", labels={POOL: name})
        cluster.apply(deployment(name, 2, nodeSelector={POOL: name}, terminationGracePeriodSeconds=0))
    operator, _ = fleet.start(cluster)

    def homes(app):
        return [each["spec"].get("nodeName", "") for each in cluster.pods(labels=f"app={app}")]

    def follow(word):
        [text] = [text for place, text in blocks("sh") if place.startswith("karpenter.md") and word in text]
        script = f'cd {cluster.dir}; provisor() {{ {" ".join(map(str, PROVISOR))} "$@"; }}\n{text}'
        cluster.run("sh", "-ec", script)

    def is_back():
        """Nothing runs pods on the stand-in's nodes, and a drain waits for a Ready replica elsewhere."""
        ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        for each in cluster.client.list(kinds.POD, fields="spec.nodeName=theirs-again,status.phase=Pending"):
            cluster.client.patch(kinds.POD, each["metadata"]["name"], ready, "default", subresource="status")
        return homes("general") == ["theirs-again"] * 2 and not cluster.machines()

    def limit():
        return cluster.client.get(kinds.KARPENTER_NODE_POOL, "general")["spec"]["limits"]["cpu"]

    wait_for(lambda: homes("general") == ["theirs-general"] * 2, "the pods to be bound")
    follow("--pool")
    follow("kubectl drain")
    wait_for(lambda: len(cluster.running("app=general")) == 2, "the pool's pods to run on our nodes")
    ours = {
        each["metadata"]["name"] for each in cluster.nodes() if keys.PROVISIONER in each["metadata"]["labels"]
    }
    assert set(homes("general")) == ours and limit() == "0"
    assert fleet.names(cluster.nodes()) - ours == set(homes("batch")) == {"theirs-batch"}
    wait_for(lambda: "bounded the last plan" in operator.log(), "the purchase to be assessed")
    assert not cluster.events("KarpenterOverlap")

    follow("kubectl delete provisioners")
    assert limit() == "100"
    cluster.add_node("theirs-again", labels={POOL: "general"})
    wait_for(is_back, "the way back")
    assert {each["metadata"]["generation"] for each in cluster.client.list(kinds.DEPLOYMENT)} == {1}
    fleet.assert_no_fault(operator)
