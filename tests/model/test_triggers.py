import pytest
from msgspec.structs import replace

from provisor.model.triggers import Trigger, trigger_of
from tests.builders import node, pod, provisioner

PENDING, RUNNING, UNTRIED = pod(), pod(node="n"), pod(unschedulable=False)


@pytest.mark.parametrize(
    ("before", "after", "trigger"),
    [
        (None, UNTRIED, Trigger.PROGRESS),
        (UNTRIED, PENDING, Trigger.ARRIVAL),
        (None, replace(UNTRIED, gates=("provisor.dev/gang",)), Trigger.ARRIVAL),
        (PENDING, replace(PENDING, version="2"), Trigger.NONE),
        (PENDING, replace(PENDING, uid="namesake"), Trigger.ARRIVAL),
        (PENDING, RUNNING, Trigger.ROOM),
        (RUNNING, replace(RUNNING, ready=False), Trigger.PROGRESS),
        (RUNNING, replace(RUNNING, phase="Succeeded"), Trigger.ROOM),
        (RUNNING, None, Trigger.ROOM),
        (node(), node(version="2"), Trigger.NONE),
        (node(), node(ready=False), Trigger.ROOM),
        (provisioner(), provisioner(weight=1), Trigger.ROOM),
    ],
)
def test_only_what_could_help_a_pod_leads_to_a_solve(before, after, trigger):
    assert trigger_of(before, after) == trigger
