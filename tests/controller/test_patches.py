from provisor.api.wire import merge_patch
from provisor.controller.patches import node_patch
from provisor.model import keys
from provisor.model.labels import Taint
from provisor.policy.state import taints
from tests.builders import node


def test_a_taint_that_stays_keeps_the_time_when_it_was_added():
    stored = {"key": "unreachable", "value": "", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    before = node(taints=[Taint("unreachable", effect="NoExecute")], version="7")
    assert node_patch(before, taints.tainted(before, taints.DISRUPTED_TAINT), [stored]) == {
        "metadata": {"resourceVersion": "7"},
        "spec": {"taints": [stored, {"key": keys.DISRUPTED, "value": "", "effect": "NoSchedule"}]},
    }


def test_a_key_that_is_dropped_is_removed_at_any_depth():
    assert merge_patch({"a": {"x": 1, "y": 1}, "b": 1}, {"a": {"x": 1}}) == {
        "a": {"x": 1, "y": None},
        "b": None,
    }
