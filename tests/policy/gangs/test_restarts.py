"""A gang that has run, and loses some or all of its pods."""

import pytest

from tests.builders import M, limits, pod, provisioner
from tests.policy.gangs.stories import DEFAULT, bound, gated, group, members, pods_of, runs, status, world


def running_gang(**fields):
    w = world(DEFAULT, group(size=4, cpu=16), types=[M])
    w.scale(pod("job", cpu=4, group="job", **fields), 4)
    assert runs(w)
    w.run(5)
    return w


def test_the_pods_that_it_lost_are_bought_for_together_or_not_at_all():
    w = running_gang()
    w.add(provisioner(limits=limits(nodes=3)))
    w.delete(list(w.machines.values())[:3])
    w.settle()
    assert (w.kubelets.started, len(bound(w)), len(gated(w))) == (4, 1, 3)
    assert status(w).reason.code == "BelowMinimum"
    w.add(DEFAULT)
    assert w.run(120, until=lambda: len(bound(w)) == 4)
    assert status(w).reason.code == "Running"


@pytest.mark.parametrize("lost", [1, 4])
@pytest.mark.parametrize("stop", [20, 100])
def test_new_pods_take_the_machines_of_those_that_are_still_ending(lost, stop):
    w = running_gang(grace_period=300)
    w.objects.timing.stop = stop
    w.delete(pods_of(w)[:lost])
    w.run(stop + 15)
    assert (w.kubelets.started, len(bound(w))) == (4, 4)


def test_pods_that_take_long_to_end_are_not_waited_for():
    w = running_gang(grace_period=3600)
    w.objects.timing.stop = 3000
    w.delete(pods_of(w))
    w.run(200)
    assert (w.kubelets.started, len(bound(w))) == (8, 4)
    w.run(3200)
    assert len(w.machines) == 4


def test_a_gang_that_mostly_grows_does_not_wait_for_a_pod_that_is_ending():
    w = running_gang(grace_period=300)
    w.objects.timing.stop = 100
    w.delete(pods_of(w)[0])
    w.add(members(count=3, prefix="extra", cpu=4))
    w.run(45)
    assert len(bound(w)) == 7


def test_pods_that_are_ending_on_a_machine_that_goes_are_not_waited_for():
    w = running_gang(grace_period=300)
    w.objects.timing.stop = 100
    w.delete(next(iter(w.machines.values())))
    w.run(45)
    assert len(bound(w)) == 4
