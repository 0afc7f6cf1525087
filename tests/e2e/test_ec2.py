"""The operator with the EC2 provider, against moto."""

from provisor.kube import kinds
from tests.cloud.ec2.account import CLUSTER, PARAMETER, QUEUE, REGION, Account, environment, price_file
from tests.cloud.ec2.relay import relay
from tests.cloud.ec2.wire import Wire
from tests.e2e.ec2_kubelets import Ec2Kubelets
from tests.e2e.harness import deployment, provisioner, wait_for


def start(cluster, env):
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
    cluster.start_operator(*flags, provider="ec2", env=env)


def test_pods_get_instances_that_survive_an_interruption_and_leave_nothing_behind(cluster):
    account, client = Account(), cluster.client
    foreign = account.run_instance({f"kubernetes.io/cluster/{CLUSTER}": "owned"})
    start(cluster, environment())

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


def test_a_bottlerocket_node_and_a_reserved_one_go_from_pending_pod_to_termination(cluster):
    account, client = Account(), cluster.client
    account.publish_bottlerocket()
    wire = Wire(account)
    reservation = wire.reservations.add("m5.xlarge", 1)
    providers = {
        "rocket": account.spec(
            family="Bottlerocket", userData='[settings.kubernetes.node-labels]\nown = "yes"'
        ),
        "prepaid": account.spec(reservations=[{"id": reservation}]),
    }
    common = {
        "requirements": [{"key": "karpenter.sh/capacity-type", "operator": "NotIn", "values": ["spot"]}],
        "kubeletConfiguration": {"maxPods": 20},
        "disruption": {"consolidateAfter": "0s"},
    }
    with relay(wire) as env, Ec2Kubelets(account, client):
        start(cluster, env)
        for name, provider in providers.items():
            selector = {"provisor.dev/provisioner": name}
            cluster.apply(
                provisioner(name, provider=provider, **common), deployment(name, 1, nodeSelector=selector)
            )
        wait_for(lambda: len(cluster.running()) == 2, "the pods to run", 120)
        nodes = {each["metadata"]["labels"]["provisor.dev/provisioner"]: each for each in cluster.nodes()}
        rocket, prepaid = (nodes[name]["metadata"]["labels"] for name in providers)
        assert (rocket["own"], rocket["karpenter.sh/capacity-type"]) == ("yes", "on-demand")
        assert prepaid["karpenter.sh/capacity-type"] == "reserved"
        assert prepaid["karpenter.k8s.aws/capacity-reservation-id"] == reservation
        assert (cluster.cost(), wire.reservations.available(reservation)) == (0.04, 0)

        for name in providers:
            client.delete(kinds.DEPLOYMENT, name, "default")
        wait_for(
            lambda: not (account.running() or cluster.machines() or cluster.nodes()),
            "nothing to be left",
            120,
        )
        assert not cluster.events("ReservationEnded")
