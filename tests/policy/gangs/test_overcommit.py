"""The overcommit gate, on a cluster of 10 CPUs, 100Gi and 4 GPUs."""

from fractions import Fraction

import pytest

from provisor.api.overcommit_factors import parse_factors, read_factors
from provisor.model.errors import InvalidInput
from provisor.model.resources import NOTHING, Resources
from provisor.model.settings import Settings
from provisor.model.values import FrozenMap
from provisor.policy.admission.overcommit import Gate, still_promised
from tests.builders import GPU, node, pod
from tests.builders import resources as r
from tests.policy.gangs.stories import INQUEUE, NOTHING_FOR_SALE, RUNNING, admitted, group, members, verdicts

CLUSTER = r(10, 100, 4)
F = "overcommit-factor"
NODE = [NOTHING_FOR_SALE, node(cpu=10, gib=100, gpu=4)]


def kept(phase, live=0, holds=NOTHING, **wanted):
    return still_promised(group(**wanted), phase, live, holds)


CASES = {
    "b1": ({}, [r(12)], [r(12.001)]),
    "b2": ({"used": r(8)}, [r(4)], [r(5)]),
    "b3": ({"arguments": {f"{F}.memory": 1.0}}, [r(12, 100)], [r(1, 101)]),
    "b4": ({"arguments": {F: 2, f"{F}.{GPU}": 1}}, [r(20, gpu=4)], [r(gpu=5)]),
    "b5": ({"arguments": {F: 0.5}}, [r(12)], [r(13)]),
    "b6": ({"arguments": {F: 2.0, f"{F}.cpu": 0.9}}, [r(gib=200), r(12)], [r(13)]),
    "b7-text": ({"arguments": {F: "1.5"}}, [r(12)], [r(13)]),
    "b7-true": ({"arguments": {F: True}}, [r(12)], [r(13)]),
    "b8": ({"arguments": {F: 2, f"{F}.cpu": "3"}}, [r(20)], [r(21)]),
    "b9": ({"used": r(10), "reserved": kept(INQUEUE, cpu=5)}, [None, NOTHING], [r(0.001)]),
    "b10": (
        {"used": r(gpu=4), "reserved": kept(INQUEUE, gpu=4)},
        [r(1), Resources({"cpu": 1000, GPU: 0})],
        [r(1, gpu=1)],
    ),
    "b11": ({"used": r(1), "reserved": kept(RUNNING, 1, r(1), cpu=6)}, [r(6)], [r(7)]),
    "b12": ({"reserved": kept(RUNNING, 0, cpu=6)}, [r(12)], [r(13)]),
    "b13": (
        {"used": r(6, 5), "reserved": kept(RUNNING, 1, r(6, 5), cpu=2, gib=20)},
        [r(6, 100)],
        [r(7), r(gib=101)],
    ),
    "b15-counted-twice": (
        {"used": r(4), "reserved": kept(INQUEUE, 2, size=4, cpu=8)},
        [r(gib=1)],
        [r(1), r(0.001)],
    ),
    "b16": ({}, [r(gpu=4)], [r(gpu=5), r(other={"example.com/fpga": 1})]),
    "b17": ({"total": NOTHING, "arguments": {F: 1000}}, [None], [r(0.001)]),
    "exact": ({"total": r(100), "arguments": {F: 1.15}}, [r(115)], [r(115.001)]),
    "nan": ({"arguments": {F: float("nan"), f"{F}.cpu": float("inf")}}, [r(12)], [r(13)]),
}


def gate(total=CLUSTER, used=NOTHING, reserved=NOTHING, arguments=None):
    made = Gate(total, used, read_factors(arguments or {}))
    made.reserve(reserved)
    return made


@pytest.mark.parametrize(("state", "permitted", "rejected"), CASES.values(), ids=CASES)
def test_the_gate(state, permitted, rejected):
    assert [each for each in permitted if gate(**state).short(each)] == []
    assert [each for each in rejected if not gate(**state).short(each)] == []


def test_a_refused_group_reserves_nothing_and_stops_nobody():
    groups = [
        group(name, cpu=cpu, age=-age)
        for age, (name, cpu) in enumerate(zip("abcd", (5, 5, 5, 2), strict=True))
    ]
    assert admitted(NODE, groups) == {"a", "b", "d"}
    assert "resource in cluster is overused" in verdicts(NODE, groups)["c"].reason.message


BUSY = {
    "b2": ([pod(cpu=8, node="node")], 4),
    "b11": ([group("old", cpu=6, phase=RUNNING), members("old", node="node")], 6),
    "b12": (
        [
            pod(cpu=3, node="node"),
            group("old", cpu=6, phase=RUNNING),
            members("old", node="node", phase="Succeeded"),
        ],
        9,
    ),
    "b13": ([group("old", cpu=2, gib=20, phase=RUNNING), members("old", cpu=6, gib=5, node="node")], 6),
    "b15-counted-once": ([group("old", 4, cpu=8, phase=INQUEUE), members("old", 2, cpu=2, node="node")], 4),
}


@pytest.mark.parametrize(("state", "most"), BUSY.values(), ids=BUSY)
def test_the_operator_counts_pods_and_reservations(state, most):
    assert admitted(NODE, state, group(cpu=most)) == {"job"}
    assert verdicts(NODE, state, group(cpu=most + 0.001))["job"].reason.code == "Overcommitted"


def test_a_group_without_min_resources_is_admitted_to_a_full_or_an_empty_cluster():
    assert admitted(NODE, pod(cpu=10, node="node"), group("old", cpu=5, phase=INQUEUE), group()) == {"job"}
    assert admitted(NOTHING_FOR_SALE, group(), members(), group("sized", cpu=0.001)) == {"job"}


def test_the_operator_uses_the_factor_of_each_resource():
    settings = Settings(overcommit=Fraction(2), overcommit_by_resource=FrozenMap({"memory": Fraction(1)}))
    groups = [group("a", cpu=10, gib=100, age=3), group("b", cpu=1, gib=1, age=2), group("c", cpu=10)]
    assert admitted(NODE, groups, settings=settings) == {"a", "c"}


def test_flags_are_read_exactly_and_a_factor_below_one_is_warned_of():
    factors = parse_factors(["3", "1.15", "nvidia.com/gpu=1", " memory = 0.5 "])
    assert (factors.general, factors.by_resource) == (Fraction(23, 20), {GPU: 1, "memory": Fraction(6, 5)})
    assert factors.warnings == ("overcommit-factor.memory is 0.5, which is below 1, so 1.2 is used",)


@pytest.mark.parametrize("text", ["", "much", "nan", "inf", "=2", "cpu=", "1e999999", "3/2"])
def test_a_flag_that_is_no_number_is_refused(text):
    with pytest.raises(InvalidInput, match="RESOURCE=NUMBER"):
        parse_factors([text])
