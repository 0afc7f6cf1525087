"""What a Provisioner can launch and what a node costs have one answer each."""

import gc
import random
import weakref

import pytest

from provisor.model import keys
from provisor.model.catalog import Catalog, Offering
from provisor.model.offerings import launchable, place_of, price_of
from provisor.solver import solve
from tests.builders import instance_type, pod, problem, provisioner, require

CATALOG = Catalog(
    "test",
    (
        instance_type("s", 2, 4, 1, zones="ab", labels={"family": "x", "cores": "2"}),
        instance_type("m", 4, 8, 2, offerings=[Offering("b", keys.SPOT, 0.5), Offering("c", price=2)]),
    ),
)
VALUES = {"family": "xy", "cores": "24", "team": "pq", keys.ZONE: "abc", keys.INSTANCE_TYPE: "sm"}


def some_rule(draw):
    key = draw.choice(list(VALUES))
    operator = draw.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    return require(key, operator, *(draw.sample(VALUES[key], draw.randint(1, 2)) if "In" in operator else ()))


def test_it_agrees_with_the_solver_on_any_requirements_and_selector():
    answers = set()
    for seed in range(400):
        draw = random.Random(seed)
        labels = draw.choice([{}, {}, {"team": "p"}])
        owner = provisioner(requirements=[some_rule(draw) for _ in range(draw.randint(0, 3))], labels=labels)
        picky = pod(node_selector={key: draw.choice(VALUES[key]) for key in draw.sample(list(VALUES), 1)})
        offers = launchable(owner, CATALOG)
        anything, that = (
            bool(solve(problem(owner, CATALOG.types, each)).machines) for each in (pod(), picky)
        )
        assert (offers.why_none is None, offers.admits(picky.spec)) == (anything, that), seed
        answers.add((anything, that))
    assert len(answers) == 3


def test_a_label_that_must_exist_and_is_given_no_value_leaves_nothing_to_launch():
    reason = launchable(provisioner(requirements=[require("team", "Exists")]), CATALOG).why_none
    assert reason.code == "NoOfferings" and "team Exists" in reason.message


def test_what_is_worked_out_from_a_catalog_goes_with_it():
    catalog = Catalog("test", CATALOG.types)
    offers = weakref.ref(launchable(provisioner(), catalog))
    assert offers() is launchable(provisioner(), catalog)
    del catalog
    gc.collect()
    assert offers() is None


@pytest.mark.parametrize(
    ("labels", "paid", "price"),
    [
        ({keys.INSTANCE_TYPE: "m", keys.ZONE: "b", keys.CAPACITY_TYPE: "spot"}, 9, 0.5),
        (
            {
                "beta.kubernetes.io/instance-type": "m",
                keys.ZONE: "b",
                "eks.amazonaws.com/capacityType": "SPOT",
            },
            None,
            0.5,
        ),
        ({keys.INSTANCE_TYPE: "m", keys.ZONE: "z"}, 9, 9),
        ({keys.INSTANCE_TYPE: "m", keys.ZONE: "z"}, None, 2),
        ({keys.INSTANCE_TYPE: "unknown"}, None, None),
    ],
)
def test_a_node_costs_its_offerings_price_or_what_was_paid_or_the_price_elsewhere(labels, paid, price):
    assert price_of([CATALOG], place_of(labels), paid) == price
