import pytest
from msgspec.structs import replace

from provisor.api.store import Entry
from provisor.controller.changes import Effect, effect_of
from tests.builders import node, pod, provisioner

PENDING, RUNNING, UNTRIED = pod(), pod(node="n"), pod(unschedulable=False)


@pytest.mark.parametrize(
    ("before", "after", "effect"),
    [
        (None, UNTRIED, Effect.PROGRESS),
        (UNTRIED, PENDING, Effect.ARRIVAL),
        (None, replace(UNTRIED, gates=("provisor.dev/gang",)), Effect.ARRIVAL),
        (PENDING, replace(PENDING, version="2"), Effect.NONE),
        (PENDING, replace(PENDING, uid="namesake"), Effect.ARRIVAL),
        (PENDING, RUNNING, Effect.ROOM),
        (RUNNING, replace(RUNNING, ready=False), Effect.PROGRESS),
        (RUNNING, replace(RUNNING, phase="Succeeded"), Effect.ROOM),
        (RUNNING, None, Effect.ROOM),
        (node(), node(version="2"), Effect.NONE),
        (node(), node(ready=False), Effect.ROOM),
        (provisioner(), provisioner(weight=1), Effect.ROOM),
    ],
)
def test_only_what_could_help_a_pod_leads_to_a_solve(before, after, effect):
    entries = (
        value and Entry(("", type(value).__name__), "", value.name, value=value) for value in (before, after)
    )
    assert effect_of(*entries) == effect
