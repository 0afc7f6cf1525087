import pytest

from provisor.controller.karpenter import overlap
from provisor.model import keys
from provisor.model.labels import NodeTerm, Toleration
from provisor.model.plan import NewMachine, Placement, Plan
from tests.builders import pod, problem, require

GPU_TAINT = {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}
ZONE_A = {"requirements": [{"key": keys.ZONE, "operator": "In", "values": ["a"]}]}


@pytest.mark.parametrize(
    ("pool", "fields", "expected"),
    [
        ({}, {}, 1),
        (GPU_TAINT, {}, 0),
        (GPU_TAINT, {"tolerations": [Toleration("gpu", "Exists")]}, 1),
        ({}, {"node_selector": {keys.ZONE: "b"}}, 1),
        (ZONE_A, {"node_selector": {keys.ZONE: "b"}}, 0),
        (ZONE_A, {"node_terms": [NodeTerm((require(keys.ZONE, "NotIn", "a"),))]}, 0),
        ({}, {"node_selector": {"team": "web"}}, 1),
        ({}, {"node_selector": {"team": "ml"}}, 0),
        ({}, {"node_selector": {keys.PROVISIONER: "default"}}, 0),
    ],
)
def test_a_node_pool_overlaps_when_it_admits_the_pod(pool, fields, expected):
    body = {
        "metadata": {"name": "theirs"},
        "spec": {"template": {"metadata": {"labels": {"team": "web"}}, "spec": pool}},
    }
    wanted = pod(**fields)
    plan = Plan((NewMachine("default-1", "default", ()),), (Placement(wanted, "default-1"),))
    count, warnings = overlap([body], problem(wanted), plan)
    assert (count, len(warnings)) == (expected, expected)
