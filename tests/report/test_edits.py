"""What an edit of a Provisioner would replace, and how Machines show that they have drifted."""

import pytest

from provisor.api.files.redaction import masked_provisioner
from provisor.api.machines import read_machine, write_machine
from provisor.model import keys
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from tests import builders as b
from tests.api.samples import provisioner
from tests.report.clusters import host, run, running

OURS = {keys.PROVISIONER: "general"}
NODES = [host("x", **OURS), host("y", "small", **OURS), running("a", "2", "x"), running("b", "2", "y")]


def allowing(*types, **spec):
    rules = [(keys.INSTANCE_TYPE, list(types)), (keys.CAPACITY_TYPE, ["on-demand"])]
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in rules]
    return provisioner("general", requirements=requirements, **spec)


def test_a_narrower_requirement_replaces_the_nodes_outside_it(tmp_path):
    items = [allowing("big", "small"), *NODES, allowing("small")]
    drift = run(tmp_path, "plan", items)["drift"]
    assert [each["name"] for each in drift["nodes"]] == ["x"]
    assert drift["evictions"] == [{"pod": "default/a", "node": "x"}]
    assert (drift["currentBillPerHour"], drift["billPerHour"]) == (10, 4)
    for output in ("table", "html"):
        assert "1 node would drift: 1 eviction, and 1 small bought" in run(
            tmp_path, "plan", items, output=output
        )


def test_a_new_label_replaces_all_but_a_node_that_is_protected(tmp_path):
    held = running("c", "1", "x", annotations={keys.DO_NOT_DISRUPT[0]: "true"})
    drift = run(
        tmp_path, "plan", [allowing("big", "small"), *NODES, held, allowing("big", labels={"a": "b"})]
    )["drift"]
    assert [(each["name"], each.get("code")) for each in drift["nodes"]] == [
        ("x", "DoNotDisrupt"),
        ("y", None),
    ]
    assert "changed its labels" in drift["nodes"][0]["reason"]
    assert (len(drift["evictions"]), drift["billPerHour"]) == (1, 8)


def test_a_harmless_edit_is_called_so_and_no_edit_is_not_mentioned(tmp_path):
    stored = [allowing("big", "small"), *NODES]
    assert "drift" not in run(tmp_path, "plan", stored)
    assert "replaces no node" in run(
        tmp_path, "plan", [*stored, allowing("big", "small", weight=5)], output="table"
    )


@pytest.mark.parametrize(("user_data", "drifted"), [("old", 0), ("new", 2)])
def test_an_edit_is_compared_with_the_digest_in_a_dump(tmp_path, user_data, drifted):
    dumped = masked_provisioner(allowing("big", "small", provider={"userData": "old"}))
    edited = allowing("big", "small", provider={"userData": user_data}, weight=1)
    assert len(run(tmp_path, "plan", [dumped, *NODES, edited])["drift"]["nodes"]) == drifted


def test_a_machine_shows_drift_while_nothing_may_replace_it_and_until_the_edit_is_undone():
    machine, *rest = b.running()

    def seen(machine, owner):
        state = b.snapshot(machine, rest, owner, b.pod(node="machine"), settings=Settings(paused=True))
        return b.written(decide(state), machine)

    drifted = seen(machine, b.provisioner(labels={"a": "b"}))
    body = write_machine(drifted)
    assert (body["status"]["conditions"][-1]["type"], body["status"]["conditions"][-1]["status"]) == (
        "Drifted",
        "True",
    )
    assert read_machine(body).status.drift == "Provisioner default has changed its labels"
    assert seen(drifted, b.provisioner()).status.drift == ""
