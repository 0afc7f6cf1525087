"""A share is reclaimed under the real API server, scheduler and Job controller."""

from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.harness import pod, wait_for
from tests.e2e.test_gangs import bound, gated, pod_group, start, status, wait_until

IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def queue(name, **spec):
    spec = {"deserved": {"cpu": "16"}, **spec}
    return {"apiVersion": keys.API_VERSION, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def job(name, to):
    """Two pods of a machine each, in a Job that one counted failure would end."""
    template = pod(name, cpu=8, labels={keys.GROUP_LABELS[0]: name}, restartPolicy="Never")
    spec = {
        "completions": 2,
        "parallelism": 2,
        "backoffLimit": 0,
        "podFailurePolicy": IGNORE,
        "template": {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]},
    }
    head = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"}}
    return pod_group(name, 2, 16, queue=to), {**head, "spec": spec}


def nodes_of(cluster, name):
    return {node for each, node in bound(cluster).items() if each.startswith(name)}


def test_the_owner_takes_the_borrowers_machines_also_when_the_operator_dies_after_one_eviction(cluster):
    operator, cloud = start(cluster)
    cluster.apply(fleet.steady(limits={"cpu": "32"}), queue("a"), queue("b", preemption={"reclaim": True}))
    for name in ("old", "young"):
        cluster.apply(*job(name, "a"))
        wait_until(cluster, name, phase="Running")
    instances, kept, lent = fleet.live(cloud), nodes_of(cluster, "old"), nodes_of(cluster, "young")

    # The second eviction passes its dry run and is then refused, which holds the operator at that point.
    first, second = sorted(each for each in bound(cluster) if each.startswith("young"))
    expression = f"request.name == '{second}' && !request.dryRun || request.name == 'probe'"
    cluster.apply(pod("probe", cpu="0", schedulingGates=[{"name": "example.com/never"}]))
    allow = fleet.refuse(
        cluster,
        "",
        "pods/eviction",
        "CREATE",
        expression,
        lambda: cluster.client.evict("probe", "default", dry_run=True),
    )
    cluster.apply(*job("owner", "b"))
    wait_for(lambda: first not in bound(cluster), "the first eviction")
    operator.kill()
    assert second in bound(cluster) and status(cluster, "owner")["preemption"]["victims"][0]["whole"]
    allow()
    cluster.client.delete(kinds.POD, "probe", "default")
    operator.restart()

    wait_until(cluster, "owner", phase="Running")
    wait_for(lambda: len(gated(cluster)) == 2, "the victim to wait whole")
    assert (nodes_of(cluster, "old"), nodes_of(cluster, "owner"), nodes_of(cluster, "young")) == (
        kept,
        lent,
        set(),
    )
    cluster.kubectl("delete", "job/owner", "podgroups.provisor.dev/owner")
    wait_for(lambda: nodes_of(cluster, "young") == lent, "the victim's Job to run again")
    assert fleet.live(cloud) == instances and len(cloud.records()) == 4
    fleet.assert_no_fault(operator)
