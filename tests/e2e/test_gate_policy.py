"""The admission policy's CEL and the webhook's Python gate the same pods."""

from provisor.api.gate_webhook import needs_gate
from provisor.kube import kinds
from tests.e2e.harness import pod

GANG = {"name": "provisor.dev/gang"}
OTHER = {"name": "example.test/other"}
MEMBER = {"provisor.dev/pod-group": "train"}

CASES = [
    (pod("plain"), []),
    (pod("ours", labels=MEMBER), [GANG]),
    (pod("coscheduling", labels={"scheduling.x-k8s.io/pod-group": "train"}), [GANG]),
    (pod("volcano", annotations={"scheduling.k8s.io/group-name": "train"}), [GANG]),
    (pod("no-group-named", labels={"provisor.dev/pod-group": ""}), []),
    (pod("bound", labels=MEMBER, nodeName="some-node"), []),
    (pod("system", labels=MEMBER, namespace="kube-system"), []),
    (pod("gated-by-hand", labels=MEMBER, schedulingGates=[GANG]), [GANG]),
    (pod("gated-by-another", labels=MEMBER, schedulingGates=[OTHER]), [OTHER, GANG]),
]


def test_only_unbound_members_of_a_group_are_gated(cluster):
    cluster.gate_gangs()
    for manifest, expected in CASES:
        gates = cluster.client.create(kinds.POD, manifest, dry_run=True)["spec"].get("schedulingGates", [])
        assert sorted(gates, key=str) == expected, manifest["metadata"]["name"]
        added = gates != manifest["spec"].get("schedulingGates", [])
        assert needs_gate(manifest, manifest["metadata"]["namespace"]) == added
