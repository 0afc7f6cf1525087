"""How a node ends, under the real Job and attach-detach controllers."""

from provisor.kube import kinds
from tests.e2e import fleet
from tests.e2e.harness import deployment, pod, stays, wait_for


def job(name, grace, **more):
    template = pod(
        name, "200m", labels={"app": name}, restartPolicy="Never", terminationGracePeriodSeconds=grace, **more
    )
    del template["metadata"]["name"]
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    template = {key: template[key] for key in ("metadata", "spec")}
    spec = {"backoffLimit": 0, "podFailurePolicy": ignore, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def test_jobs_that_ignore_disruptions_survive_a_spot_notice_whatever_their_grace_and_budgets(cluster):
    operator, cloud = fleet.start(cluster)
    budget = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.apply(
        fleet.steady(),
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "one"},
            "spec": budget,
        },
        job("short", 30),
        job("long", 120),
        job("guarded", 120),
        job("marked", 120, annotations={"karpenter.sh/do-not-disrupt": "true"}),
    )
    doomed = {each["status"]["instanceID"] for each in fleet.settle(cluster, cloud, 4)}
    for each in doomed:
        cloud.interrupt(each)
    wait_for(
        lambda: sum(each["spec"]["nodeName"] not in doomed for each in cluster.running()) == 4,
        "each Job to run elsewhere",
    )
    assert cluster.kubectl("get", "jobs", "-o", "jsonpath={.items[*].status.failed}") == ""
    fleet.assert_no_fault(operator)


def test_an_instance_outlasts_its_volume_attachments(cluster):
    operator, cloud = fleet.start(cluster)
    cluster.apply(fleet.steady(), deployment("web", 1))
    (machine,) = fleet.settle(cluster, cloud, 1)
    spec = {"attacher": "ebs.csi.aws.com", "nodeName": machine["status"]["nodeName"]}
    attachment = {
        "metadata": {"name": "data", "finalizers": ["example.com/attacher"]},
        "spec": spec | {"source": {"persistentVolumeName": "data"}},
    }
    cluster.client.create(kinds.VOLUME_ATTACHMENT, attachment)
    cluster.client.delete(kinds.VOLUME_ATTACHMENT, "data")
    cluster.client.delete(kinds.DEPLOYMENT, "web", "default")
    cluster.client.delete(kinds.MACHINE, machine["metadata"]["name"])
    wait_for(lambda: "volumes to be detached" in str(cluster.machines()), "the drain to wait")
    stays(lambda: fleet.live(cloud), "the instance to run")
    cluster.client.patch(kinds.VOLUME_ATTACHMENT, "data", {"metadata": {"finalizers": None}})
    wait_for(lambda: not (fleet.live(cloud) or cluster.machines()), "the instance to end")
    fleet.assert_no_fault(operator)
