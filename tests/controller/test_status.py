"""The findings of `status`, from snapshots and Leases."""

import pytest
from msgspec.structs import replace

from provisor.analysis.health import Level, findings
from provisor.controller.status import leader
from provisor.controller.vitals import Vitals
from provisor.model.catalog import Scope
from provisor.model.cluster import PodBudget
from provisor.model.machines import Phase
from provisor.model.outcomes import Backoff, Tried
from provisor.model.provisioners import Outage
from provisor.model.settings import Settings
from tests.builders import NOW, limits, pod, provisioner, running, selector, snapshot, with_status


def amiss(found):
    assert all(each.fix for each in found if each.level != Level.OK)
    return [(each.check, each.level, each.message) for each in found if each.level != Level.OK]


def draining(seconds):
    machine, *rest = running()
    return [with_status(replace(machine, deleted=NOW - seconds), phase=Phase.DRAINING), *rest]


WEB = pod(node="machine", labels={"app": "web"})
USED_UP = PodBudget("default", "web", selector(app="web"), 0)
SUCCESSOR = pod("next", labels={"app": "web"}, created=NOW)


def test_a_cluster_at_work_has_nothing_amiss():
    assert amiss(findings(snapshot(draining(20), WEB, USED_UP, SUCCESSOR))) == []


@pytest.mark.parametrize(
    ("things", "cause"),
    [
        ([draining(5), WEB, USED_UP], "PodDisruptionBudget web allows no eviction of pod default/pod"),
        ([draining(700), WEB, USED_UP, SUCCESSOR], "PodDisruptionBudget web"),
        ([draining(5), replace(WEB, do_not_disrupt=True)], "pod default/pod is marked do-not-disrupt"),
        ([draining(700)], "nothing has taken it up"),
    ],
)
def test_a_stuck_drain_is_a_fault_with_its_cause(things, cause):
    [(check, level, message)] = amiss(findings(snapshot(things)))
    assert (check, level) == ("drains", Level.FAULT) and cause in message


def test_a_drain_that_will_be_forced_is_only_a_warning():
    [(_, level, message)] = amiss(
        findings(snapshot(draining(60), WEB, USED_UP, provisioner(termination_grace=660)))
    )
    assert level == Level.WARNING and "forced in 10m" in message


def test_long_waits_brakes_and_limits_are_warnings():
    owner = with_status(
        provisioner(limits=limits(cost=2.1)),
        outages=(Outage(Scope("m", "a"), NOW + 180, "no stock"), Outage(Scope("s"), NOW - 1, "over")),
        backoffs=(Backoff(Tried.PURCHASE, "default/Job/x#1", 2, NOW, NOW + 600, "it never joined"),),
    )
    found = amiss(
        findings(snapshot(owner, running(), pod(created=NOW - 1200), settings=Settings(paused=True)))
    )
    assert {level for _, level, _ in found} == {Level.WARNING}
    assert [message for _, _, message in found] == [
        "pod default/pod has been pending for 20m; 1 wait in all",
        "disruption is paused",
        "purchases for default/Job/x wait another 10m: it never joined",
        "Provisioner default will not buy m a for 3m: no stock",
        "Provisioner default: 2.00 of 2.10 USD per hour, machines 1",
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        (
            {"unsynced": (("pods", "forbidden"),)},
            [("caches", Level.FAULT, "it cannot follow pods: forbidden")],
        ),
        ({"decided_ago": 400}, [("caches", Level.FAULT, "it has decided nothing for 6m")]),
        ({"cloud_errors": (("list", "denied"),)}, [("cloud", Level.FAULT, "its list call fails: denied")]),
        (
            {"data_ages": (("spot", 60), ("list-prices", 3 * 86400))},
            [("prices", Level.WARNING, "the oldest data behind them, list-prices, was read 3d ago")],
        ),
    ],
)
def test_what_the_leader_notes_on_its_lease_is_reported(fields, expected):
    notes = Vitals(**({"decided_ago": 1} | fields)).annotations()
    lease = {
        "metadata": {"name": "provisor", "namespace": "n", "annotations": notes},
        "spec": {"holderIdentity": "x"},
    }
    assert amiss(leader.findings(leader.Leader(lease, live=True), NOW)) == expected
