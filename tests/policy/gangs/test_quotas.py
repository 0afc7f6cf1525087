"""Queues that bind: namespaces, caps on a model and on cost, and past use."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model.reasons import Code
from provisor.policy.decide import decide
from tests.builders import GPU, limits, pod, pods, provisioner, snapshot
from tests.policy.gangs.stories import bound, gang, group, members, queue, runs, status, verdicts, world
from tests.policy.gangs.teams import G4, end, running, start, submit
from tests.policy.gangs.test_uniform import MODEL, model

HOUR = 3600


def models(w):
    return sorted(each.labels[MODEL] for each in w.nodes.values())


def test_only_the_namespaces_that_a_queue_and_its_parents_list_may_use_it():
    queues = queue("lab", namespaces=("research",)), queue("team", parent="lab")
    found = verdicts(queues, gang("own", queue="team", namespace="research"), gang("other", queue="team"))
    assert found["own"].admitted and not found["other"].admitted
    assert found["other"].reason.code == Code.NAMESPACE_NOT_ALLOWED
    assert "queue lab is not open to the namespace default" in found["other"].reason.message


@pytest.mark.parametrize(("namespaces", "machines"), [((), 3), (("default",), 2)])
def test_pods_outside_any_group_are_bought_for_only_up_to_their_namespaces_cap(namespaces, machines):
    w = world(provisioner(), queue("team", capability={GPU: 8}, namespaces=namespaces), types=[G4])
    for index in range(3):  # the later ones while the earlier still boot
        w.add(pod(f"plain-{index}", gpu=4))
        w.run(10)
    w.run(600)
    assert w.kubelets.started == machines
    if namespaces:
        assert w.decision.waiting["default/plain-2"].code == Code.QUEUE_FULL
        assert w.objects.queues["team"].status.allocated[GPU] == 8
        w.finish([w.pods["default/plain-0"]])
        w.run(120)
        assert w.pods["default/plain-2"].node


def test_they_take_from_the_quota_of_its_groups():
    w = world(provisioner(), queue("team", capability={GPU: 8}, namespaces=("default",)), types=[G4])
    w.add(pods(2, gpu=4))
    w.run(120)
    submit(w, "job", 1, "team")
    w.run(120)
    assert status(w).reason.code == Code.QUEUE_FULL


def test_a_pod_that_fits_nowhere_uses_up_no_quota():
    things = queue("team", capability={GPU: 4}, namespaces=("default",)), G4
    hopeless = pod("hopeless", gpu=4, node_selector={"no": "such"})
    decision = decide(snapshot(things, hopeless, pod("fine", gpu=4, created=1)))
    assert [each.pod.name for each in decision.plan.placements] == ["fine"]
    assert "no=such" in decision.waiting[hopeless.uid].message


def test_a_group_above_its_cap_is_not_called_admitted():
    found = verdicts(queue("team", capability={GPU: 8}), group(size=2, queue="team"), members(count=2, gpu=8))
    assert (found["job"].admitted, found["job"].reason.code) == (False, Code.NEVER_FITS)


@pytest.mark.parametrize("together", [False, True])
def test_beyond_the_cap_on_one_model_a_gang_gets_another_or_waits(together):
    w = world(
        provisioner(),
        queue("team", model_capability={"a100": 8, "h100": 8}),
        types=[model("a100", 4), model("h100", 9)],
    )
    for name in "abc":
        submit(w, name, 2, "team", gpu=4)
        w.run(0 if together else 120)
    w.run(600)
    assert models(w) == ["a100", "a100", "h100", "h100"] and running(w) == {"a": 2, "b": 2}
    end(w, "a")
    assert runs(w, "c")


def test_a_fallback_does_not_pass_the_cap_on_a_model():
    w = world(
        provisioner(),
        queue("team", model_capability={"h100": 0}),
        types=[model("a100", 4), model("h100", 4.1)],
    )
    w.cloud.set_faults(stock=(Stock("a100-4", limit=0),))
    submit(w, "job", 1, "team", gpu=4)
    w.run(600)
    assert not w.kubelets.started


def test_the_cap_on_cost_holds_for_gangs_single_pods_and_fallbacks():
    capped = queue("team", max_cost=13, namespaces=("default",))
    w = world(provisioner(), capped, types=[G4, replace(model("dear", 6), labels=G4.labels)])
    start(w, "a", 2, "team", gpu=4)
    submit(w, "b", 2, "team", gpu=4)
    w.run(120)
    assert status(w, "b").reason.code == Code.QUEUE_FULL and "13 per hour" in status(w, "b").reason.message
    w.cloud.set_faults(stock=(Stock("g4", limit=0),))
    w.add(pods(2, gpu=4))
    w.run(600)
    assert w.cost_per_hour == 8
    w.cloud.set_faults(stock=())
    w.run(HOUR)
    assert w.cost_per_hour == 12


@pytest.mark.parametrize(
    ("half_life", "rest", "first"), [(None, 0, "heavy"), (HOUR, 0, "light"), (600, 24 * HOUR, "heavy")]
)
def test_past_use_counts_in_the_order_until_it_has_faded(half_life, rest, first):
    teams = queue("lab", half_life=half_life), [queue(name, parent="lab") for name in ("heavy", "light")]
    w = world(provisioner(limits=limits(gpu=4)), teams, types=[G4])
    start(w, "earlier", 4, "heavy", wait=2 * HOUR)
    end(w, "earlier")
    w.run(rest + 5)
    for name in ("heavy", "light"):
        submit(w, name, 4, name)
    w.run(300)
    assert list(running(w)) == [first] and len(bound(w, first)) == 4


@pytest.mark.parametrize("cap", [{"max_cost": 5}, {"model_capability": {"a100": 4}}])
def test_a_gang_that_its_own_cap_holds_keeps_nobody_else_waiting(cap):
    w = world(provisioner(limits=limits(gpu=64)), queue("poor", **cap), types=[model("a100", 4)])
    submit(w, "big", 2, "poor", gpu=4)
    w.run(400)
    start(w, "other", 1, "default", gpu=4)
    assert "queue poor would go past its cap" in status(w, "big").reason.message


def test_free_room_that_is_too_dear_gives_way_to_a_cheaper_machine():
    w = world(provisioner(), queue("poor", max_cost=3), types=[model("t4", 2), model("h100", 40, gpu=8)])
    start(w, "rich", 1, "default", gpu=4, pods={"node_selector": {MODEL: "h100"}})
    start(w, "job", 1, "poor", gpu=4)
    assert models(w) == ["h100", "t4"]


@pytest.mark.parametrize("cap", [{"max_cost": 5}, {"model_capability": {"h100": 0}}])
def test_the_caps_hold_for_a_pod_whose_machine_is_taken_back(cap):
    w = world(
        provisioner(),
        queue("team", namespaces=("default",), **cap),
        types=[model("a100", 4), model("h100", 9)],
    )
    w.scale(pod("web", gpu=4), 1)
    w.run(200)
    w.cloud.set_faults(stock=(Stock("a100-4", limit=0),))
    w.cloud.interrupt(next(iter(w.nodes)), seconds=120)
    w.run(900)
    assert w.kubelets.started == 1


def test_a_model_that_no_machine_has_is_reported():
    w = world(provisioner(), queue("team", model_capability={"H100": 0}), types=[model("h100", 9)])
    w.run(5)
    assert any(
        "H100" in each.reason.message and "one of: h100" in each.reason.message for each in w.tally.events
    )
