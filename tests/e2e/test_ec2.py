"""The operator with the EC2 provider, against moto."""

from provisor.kube import kinds
from tests.cloud.ec2.account import CLUSTER, PARAMETER, QUEUE, REGION, Account, environment, price_file
from tests.e2e.ec2_kubelets import Ec2Kubelets
from tests.e2e.harness import deployment, provisioner, wait_for


def test_pods_get_instances_that_survive_an_interruption_and_leave_nothing_behind(cluster):
    account, client = Account(), cluster.client
    foreign = account.run_instance({f"kubernetes.io/cluster/{CLUSTER}": "owned"})
    options = [
        f"prices={price_file(cluster.dir)}",
        "isolated=true",
        f"interruption-queue={QUEUE}",
        "refresh-seconds=2",
    ]
    flags = [
        f"--cluster-name={CLUSTER}",
        f"--region={REGION}",
        *(f"--provider-option={each}" for each in options),
    ]
    cluster.start_fake_cloud()
    cluster.start_operator(*flags, provider="ec2", env=environment())

    def apply(**provider):
        cluster.apply(
            provisioner(
                requirements=[
                    {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
                ],
                labels={"team": "ml", "node-role.kubernetes.io/worker": "yes"},
                taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}],
                kubeletConfiguration={"maxPods": 20},
                disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
                provider=account.spec(image={"parameter": PARAMETER}, **provider),
            )
        )

    def not_ready():
        conditions = client.get(kinds.PROVISIONER, "general").get("status", {}).get("conditions", [])
        return "".join(e["message"] for e in conditions if (e["type"], e["status"]) == ("Ready", "False"))

    def hosts():
        """The instances that the pods run on, once both run."""
        pods = cluster.running()
        return {each["spec"]["nodeName"] for each in pods} if len(pods) == 2 else set()

    apply(subnets=[{"tags": {"nodes": "misspelt"}}])
    wait_for(lambda: "spec.provider.subnets: it selects no subnet" in not_ready(), "the Ready condition")
    with Ec2Kubelets(account, client):
        apply()
        wanted = {"karpenter.k8s.aws/instance-family": "m5", "node-role.kubernetes.io/worker": "yes"}
        cluster.apply(
            deployment(
                "web", 2, "900m", nodeSelector=wanted, tolerations=[{"key": "team", "operator": "Exists"}]
            )
        )
        (first,) = wait_for(hosts, "the pods to run", 120)
        assert account.running() == {first, foreign} and cluster.cost() == 0.1
        node = client.get(kinds.NODE, first)
        assert node["metadata"]["labels"]["team"] == "ml" and node["status"]["capacity"]["pods"] == "20"

        account.interrupt(first)
        (second,) = wait_for(lambda: hosts() - {first}, "the pods to move", 120)
        wait_for(lambda: account.running() == {second, foreign}, "the interrupted instance to end")
        wait_for(lambda: not account.messages(), "the warning to be deleted")

        client.delete(kinds.DEPLOYMENT, "web", "default")
        wait_for(lambda: account.running() == {foreign}, "the last instance to end", 120)
        wait_for(
            lambda: not (cluster.machines() or cluster.nodes() or account.templates()), "nothing to be left"
        )
