"""Random services with claims grow and shrink on unlike devices, through slow drivers and crashes."""

import os
from random import Random

import pytest

from provisor.model.outcomes import Tried
from provisor.model.reasons import Code
from provisor.simulate.downtime import Downtime
from tests.claims import DRIVER, LARGE, cards, claim, devices, instance_type, own, shared, template
from tests.policy.claims.test_over_time import pod, told, waiting, world

RUNS = int(os.environ.get("PROVISOR_TEST_RUNS", "12"))
TEMPLATES = (
    template("two", devices(2)),
    template("all", devices("All")),
    template("pair", devices(2), match="ring"),
    template("ring-x", devices(1, f"device.attributes['{DRIVER}'].ring == 'x'")),
    template("either", [devices(1, LARGE), devices(2)]),
    template("both", devices(), devices(1, LARGE)),
    claim("common"),
)
ASKED = [
    *(own(each) for each in ("any", "any", "large", "two", "all", "pair", "ring-x", "either", "both")),
    shared("common"),
    [],
]


def _types(dice):
    def drawn(name):
        slices = [
            cards(dice.choice([1, 2]), dice.choice([24, 80]), ring=dice.choice("xy"))
            for _ in range(dice.randint(1, 4))
        ]
        return instance_type(
            name, round(sum(each["count"] for each in slices) ** 0.9 * dice.uniform(0.9, 1.3), 2), *slices
        )

    return [instance_type("sure", 9, cards(4, 80, ring="x")), *map(drawn, "abcd")]


@pytest.mark.parametrize("seed", range(RUNS))
def test_every_pod_runs_no_machine_is_wasted_and_no_service_goes_down(seed):
    dice = Random(seed)
    w = world(*TEMPLATES, types=_types(dice))
    w.cloud.set_faults(device_seconds=dice.choice([0, 20, 200]))
    downtime = Downtime(w.objects)
    # The pods of the shared claim are small, since no second node could help them.
    asked = [
        (each, "1m" if each == shared("common") else dice.choice("124")) for each in dice.sample(ASKED, 4)
    ]
    services = [pod(f"w{n}", each, cpu=cpu) for n, (each, cpu) in enumerate(asked)]
    for _ in range(8):
        for service in dice.sample(services, dice.randint(1, 4)):
            w.scale(service, dice.choice([1, 1, 2, 3, 6]))
        w.run(dice.uniform(0, 60))
        if dice.random() < 0.3:
            w.crash()
        assert w.run(300, until=lambda: not waiting(w)), w.decision.plan.unplaced
        w.run(dice.choice([100, 1000, 5000]))
    assert not downtime.seconds and not told(w, Code.RESERVATION_EXPIRED)
    # A replacement can come to nothing, as when the services grow while it starts.
    assert {each.tried for each in w.objects.provisioners["default"].status.backoffs} <= {Tried.REPLACEMENT}
    for service in services:
        w.scale(service, 0)
    w.settle()
    assert not w.kubelets.live
