"""`provisor uninstall` leaves no finalizer, gate, taint or cordon, with or without the nodes."""

from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.fleet import names, settle, steady
from tests.e2e.harness import deployment, pod, stays, wait_for


def install(cluster):
    operator, cloud = fleet.start(cluster)
    cluster.gate_gangs()
    cluster.apply(steady(), deployment("web", 2, "5"))
    settle(cluster, cloud, 2)
    cluster.apply(pod("held", 64, labels={keys.GROUP_LABELS[0]: "absent"}))
    return operator, cloud


def assert_nothing_is_held(cluster):
    assert cluster.machines() == cluster.client.list(kinds.PROVISIONER) == []
    assert cluster.client.list(kinds.MUTATING_ADMISSION_POLICY) == []
    assert not any(fleet.marks(node) or node["metadata"].get("finalizers") for node in cluster.nodes())
    assert not any(each["spec"].get("schedulingGates") for each in cluster.pods())
    assert not any("deletion-cost" in str(each["metadata"].get("annotations")) for each in cluster.pods())


def test_a_drain_respects_budgets_and_is_finished_without_the_operator(cluster):
    operator, cloud = install(cluster)
    cluster.add_node("not-ours", cpu="1")
    unprotect = fleet.protect(cluster, "web")

    blocked = cluster.provisor("uninstall", "--drain", "--timeout=1s", check=False)
    assert blocked.returncode == 1 and "Machines left: 2" in blocked.stderr
    assert "PodDisruptionBudget default/web" in blocked.stderr
    assert len(cluster.running()) == 2

    operator.stop()
    unprotect()
    assert "drains the nodes itself" in cluster.provisor("uninstall", "--drain").stdout
    assert_nothing_is_held(cluster)
    assert names(cluster.nodes()) == {"not-ours"} and not fleet.live(cloud)


def test_kept_nodes_outlive_the_operator_and_a_later_one(cluster):
    operator, cloud = install(cluster)
    nodes, running = names(cluster.nodes()), names(cluster.running())
    cloud.set_faults(never_register=1)
    cluster.apply(pod("unlucky", 8))
    wait_for(lambda: len(fleet.live(cloud)) == 3, "an instance that will never join")

    # On a pod that no ReplicaSet holds, the operator leaves these for the command to remove.
    cluster.kubectl("annotate", "pod", "unlucky", f"{keys.DELETION_COST}=-1", f"{keys.OUR_DELETION_COST}=-1")
    said = cluster.provisor("uninstall", "--keep-nodes").stdout

    assert "Kept 2 nodes" in said and "Terminated 1 instances" in said
    assert_nothing_is_held(cluster)
    assert not fleet.live(cloud)
    wait_for(lambda: not operator.alive(), "the operator to give way")
    later = cluster.start_operator("--timeout=orphan=1s", catalog=fleet.CATALOG)
    wait_for(lambda: fleet.metric(later, "decisions_total"), "a later operator to decide")
    stays(lambda: (names(cluster.nodes()), names(cluster.running())) == (nodes, running), "the nodes to stay")
