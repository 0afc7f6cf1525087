"""Random mixes of queues and gangs: every gang that can run does, within the caps, and nothing is left."""

import os
import random
from fractions import Fraction

import pytest

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.settings import Timeouts
from tests.builders import NOW, limits, node, provisioner, resources
from tests.policy.gangs.stories import RUNNING, group, members, pods_of, queue, status, world

CAPS = {"top": 24, "a": 16, "b": 20, "default": 99}


def queues(dice):
    def rules():
        return dice.choice(
            [
                {},
                {"max_starting": 1},
                {"user_limit_factor": Fraction(1, 2)},
                {"min_user_percent": 30},
                {"deserved": resources(6)},
            ]
        )

    return [
        queue(name, parent="top" * (name != "top"), capability=resources(CAPS[name]), **rules())
        for name in ("top", "a", "b")
    ]


def submit(w, dice, name):
    size, each, namespace = dice.randint(1, 4), dice.choice([1, 2, 3, 4]), dice.choice("xy")
    declared = dice.choice([0, size * each, size * each, each])
    topology = (
        {"topology_key": keys.ZONE, "topology_required": dice.random() < 0.7} if dice.random() < 0.3 else {}
    )
    w.add(
        group(
            name,
            size,
            declared,
            age=NOW - w.now,
            namespace=namespace,
            queue=dice.choice(["a", "b", "default"]),
            priority=dice.choice([0, 0, 5]),
            **topology,
        )
    )
    pods = members(name, size + dice.choice([0, 0, 2]), cpu=each, namespace=namespace)
    w.clock.after(dice.choice([0, 0, 20, 150]), lambda: w.add(pods))


def check_caps(w):
    used = dict.fromkeys(CAPS, 0)
    for pod in w.pods.values():
        if pod.node and not pod.finished:
            name = w.objects.groups[f"{pod.namespace}/{pod.group}"].queue
            for each in (name, "top") if name != "default" else ():
                used[each] += pod.spec.requests["cpu"] / 1000
    assert all(used[name] <= CAPS[name] for name in CAPS), used


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROVISOR_TEST_CASES", "6"))))
def test_every_gang_runs_whole_in_the_end(seed):
    dice = random.Random(seed)
    w = world(
        provisioner(limits=limits(cpu=32)), [node(f"n{n}") for n in range(dice.randint(0, 2))], queues(dice),
        timeouts=Timeouts(gang=120, admission=100, starvation=100),
        overcommit=dice.choice([Fraction(1), Fraction(6, 5), Fraction(3)]),
    )  # fmt: skip
    w.cloud.set_faults(stock=(Stock(dice.choice("ml"), dice.choice(["", "a"]), limit=dice.randint(0, 2)),))
    w.clock.after(400, lambda: w.cloud.set_faults(stock=()))
    names = [f"job{n}" for n in range(10)]
    for name in names:
        submit(w, dice, name)
        w.run(dice.choice([0, 5, 30]))
    for _ in range(150):
        w.run(20)
        check_caps(w)
        for name in names:
            pods, size = (
                pods_of(w, name),
                next(each.min_member for each in w.objects.groups.values() if each.name == name),
            )
            assert sum(bool(pod.node) for pod in pods) not in range(1, size)
            if status(w, name).phase is RUNNING and dice.random() < 0.4:
                w.finish(pod for pod in pods if pod.node)
        if all(status(w, name).phase == "Completed" for name in names):
            break
    assert {name: status(w, name).reason.code for name in names} == dict.fromkeys(names, "Completed")
    w.settle()
    assert not w.machines and not w.kubelets.live and not w.tally.evicted
