"""What `plan` makes of claims, budgets and dumps that the scheduler treats in its own way."""

import json

import pytest

from provisor.analysis.repack import repack
from provisor.api.files import load
from provisor.model import keys
from provisor.policy.decide import decide
from provisor.solver.verify import verify
from tests.api.samples import manifest

SIZES = {"s": (2, 1), "m": (4, 2), "l": (8, 4)}  # CPUs and price
CATALOG = manifest(
    "Catalog",
    api=keys.API_VERSION,
    instanceTypes=[
        {
            "name": name,
            "capacity": {"cpu": cpus, "memory": "16Gi", "pods": 110},
            "offerings": [{"zone": "a", "capacityType": "on-demand", "price": price}],
        }
        for name, (cpus, price) in SIZES.items()
    ],
)
CLASS = manifest(
    "StorageClass", "disks", "storage.k8s.io/v1", provisioner="disk", volumeBindingMode="WaitForFirstConsumer"
)


def node(name="n1", kind="l"):
    labels = {keys.HOSTNAME: name, keys.INSTANCE_TYPE: kind, keys.ZONE: "a"}
    size = {"cpu": SIZES[kind][0], "memory": "16Gi", "pods": 110}
    return manifest("Node", name, meta={"labels": labels}, status={"capacity": size, "allocatable": size})


def owned_by(kind, name):
    return {
        "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "u", "controller": True}]
    }


def pod(name, cpu, on="", claim="", meta=None, **spec):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}] if claim else []
    containers = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
    spec = {"nodeName": on, "containers": containers, "volumes": volumes} | spec
    return manifest("Pod", name, meta=owned_by("ReplicaSet", name) | (meta or {}), spec=spec)


def bound_claim(name, mode="ReadWriteOnce", place=(keys.ZONE, "a"), meta=None):
    common = {"storageClassName": "disks", "accessModes": [mode]}
    rule = {"key": place[0], "operator": "In", "values": [place[1]]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    return [
        manifest("PersistentVolumeClaim", name, meta=meta, spec=common | {"volumeName": name}),
        manifest(
            "PersistentVolume", name, spec=common | {"csi": {"driver": "disk"}, "nodeAffinity": affinity}
        ),
    ]


@pytest.fixture
def loaded(tmp_path):
    def read(*objects):
        items = [CATALOG, CLASS, *objects]
        (tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return load([tmp_path / "dump.json"])

    return read


def bought(decision):
    return sorted(machine.choices[0].instance_type for machine in decision.plan.machines)


@pytest.mark.parametrize(("owner", "after"), [(owned_by("Pod", "cache"), 1), (None, 4)])
def test_a_claim_that_ends_with_its_pod_does_not_pin_the_successor(loaded, owner, after):
    claim = bound_claim("cache-data", place=(keys.HOSTNAME, "n1"), meta=owner)
    assert (
        repack(loaded(node(), pod("cache", "500m", "n1", "cache-data"), *claim).snapshot).cost_after == after
    )


@pytest.mark.parametrize(("mode", "types"), [("ReadWriteOnce", ["l"]), ("ReadWriteMany", ["m", "s"])])
def test_pending_pods_that_share_a_single_node_claim_get_one_node(loaded, mode, types):
    pods = pod("writer", "3500m", claim="shared"), pod("reader", "1500m", claim="shared")
    decision = decide(loaded(*pods, *bound_claim("shared", mode)).snapshot)
    assert bought(decision) == types and verify(decision.problem, decision.plan) == []


def test_nothing_is_bought_for_a_pod_whose_single_node_claim_is_in_use_on_a_full_node(loaded):
    pods = pod("writer", "7", "n1", "shared"), pod("reader", "2", claim="shared")
    [left] = decide(loaded(node(), *pods, *bound_claim("shared")).snapshot).plan.unplaced
    assert "ReadWriteOnce claim default/shared" in left.reason.message


@pytest.mark.parametrize(("mode", "codes"), [("ReadWriteOnce", ["SharedVolume"]), ("ReadWriteMany", [])])
def test_running_pods_that_share_a_single_node_claim_are_not_parted(loaded, mode, codes):
    pods = pod("writer", "3500m", "n1", "shared"), pod("reader", "1500m", "n1", "shared")
    kept = repack(loaded(node(), *pods, *bound_claim("shared", mode)).snapshot).kept
    assert [each.reason.code for each in kept] == codes


@pytest.mark.parametrize(("healthy", "removed"), [(2, ["n1"]), (1, [])])
def test_an_unready_pod_may_go_while_its_budget_has_the_healthy_pods_that_it_wants(loaded, healthy, removed):
    status = {"currentHealthy": healthy, "desiredHealthy": 2, "disruptionsAllowed": 0, "expectedPods": 3}
    budget = manifest(
        "PodDisruptionBudget", api="policy/v1", spec={"selector": {}, "minAvailable": 2}, status=status
    )
    unready = pod("db", "500m", "n1") | {"status": {"phase": "Running"}}
    assert [each.name for each in repack(loaded(node(), unready, budget).snapshot).removed] == removed


def test_a_comparison_with_no_number_keeps_only_its_own_pod_waiting(loaded):
    rule = {"key": "cpus", "operator": "Gt", "values": ["four"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    odd = pod(
        "odd", "1", affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    )
    decision = decide(loaded(odd, pod("web", "1")).snapshot)
    [left] = decision.plan.unplaced
    assert bought(decision) == ["s"] and "cpus Gt [four]" in left.reason.message


def test_a_stored_object_that_cannot_be_read_is_reported_and_the_rest_is_planned(loaded):
    dump = loaded(pod("odd", "much", meta={"uid": "u1", "resourceVersion": "7"}), pod("web", "1"))
    assert bought(decide(dump.snapshot)) == ["s"]
    assert any("left out Pod/default/odd" in notice for notice in dump.notices)


def test_the_daemon_set_that_leaves_no_room_is_named(loaded):
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100"}}}]}}
    greedy = manifest("DaemonSet", "greedy", "apps/v1", spec={"template": template})
    [left] = decide(loaded(greedy, pod("web", "1")).snapshot).plan.unplaced
    assert "DaemonSet default/greedy asks for 100" in left.reason.message
