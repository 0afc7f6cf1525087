"""A gang's machines are alike: one model of accelerator, and one value of each label that it names."""

import random

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.catalog import Offering
from provisor.model.plan import Gang, Uniform
from provisor.model.reasons import Code
from provisor.solver import solve
from provisor.solver.verify import verify
from tests.builders import instance_type, pod, pods, problem, provisioner
from tests.policy.gangs.stories import bound, group, members, runs, status, world
from tests.policy.gangs.teams import start, submit

MODEL = keys.ACCELERATOR_MODELS[0]


def model(name, price, left=None, gpu=4):
    kind = instance_type(f"{name}-{gpu}", 32, 128, price, gpu=gpu, labels={MODEL: name})
    return replace(kind, offerings=(Offering("a", price=price, remaining=left),))


def values(w, key=MODEL):
    return [w.nodes[each.node].labels.get(key) for each in bound(w)]


def test_a_gang_gets_the_one_model_of_which_there_is_enough():
    w = world(provisioner(), types=[model("a100", 4, left=2), model("h100", 9), model("b200", 20)])
    start(w, "job", 4, "default", gpu=4)
    assert values(w) == ["h100"] * 4
    assert {each.spec.node_selector[MODEL] for each in bound(w)} == {"h100"}


def test_a_launch_that_is_refused_in_part_does_not_mix_models():
    w = world(provisioner(), types=[model("a100", 4), model("h100", 4.5)])
    w.cloud.set_faults(stock=(Stock("a100-4", limit=2),))
    start(w, "job", 4, "default", gpu=4)
    assert values(w) == ["h100"] * 4


def test_a_replacement_is_of_the_same_model_or_the_gang_starts_over():
    w = world(provisioner(), types=[model("a100", 4), model("h100", 4.5)])
    start(w, "job", 3, "default", gpu=4)
    w.cloud.set_faults(stock=(Stock("a100-4", limit=0),))
    w.delete(w.nodes[bound(w)[0].node])
    w.run(500)
    assert values(w) == ["a100"] * 2 and w.kubelets.started == 3
    w.run(900)
    assert values(w) == ["h100"] * 3


def test_pods_that_select_different_models_get_them():
    w = world(provisioner(), group("job", 3), types=[model("a100", 4), model("t4", 1)])
    w.add(members("job", 2, gpu=4, node_selector={MODEL: "a100"}))
    w.add(members("job", 1, prefix="eval", gpu=4, node_selector={keys.INSTANCE_TYPE: "t4-4"}))
    assert runs(w) and sorted(values(w)) == ["a100", "a100", "t4"]


def test_a_launcher_with_no_gpu_may_run_anywhere():
    w = world(provisioner(), group("job", 3), types=[model("a100", 4), instance_type("cpu", 32, 64, 1)])
    w.add(members("job", 2, cpu=30, gpu=4), members("job", 1, prefix="launcher", cpu=8))
    assert runs(w) and sorted(values(w), key=str) == [None, "a100", "a100"]


@pytest.mark.parametrize(("uniform", "kinds"), [((), 2), ((keys.CAPACITY_TYPE,), 1)])
def test_other_labels_are_alike_only_where_the_group_says_so(uniform, kinds):
    kind = model("a100", 4)
    kind = replace(kind, offerings=(*kind.offerings, Offering("a", keys.SPOT, 1, remaining=2)))
    w = world(provisioner(), types=[kind])
    start(w, "job", 3, "default", gpu=4, uniform=uniform)
    assert len(set(values(w, keys.CAPACITY_TYPE))) == kinds


def test_a_label_that_no_machine_has_is_named():
    w = world(provisioner(), types=[model("a100", 4)])
    submit(w, "job", 2, "default", gpu=4, uniform=("example.com/rack",))
    w.run(60)
    assert status(w).reason.code == Code.NEVER_FITS and "example.com/rack" in status(w).reason.message
    assert not w.machines


@pytest.mark.parametrize("seed", range(25))
def test_the_plan_is_valid_and_as_cheap_as_the_best_single_model(seed):
    draw = random.Random(seed)
    types = [
        model(name, round(gpu * draw.uniform(1, 2), 2), draw.choice([None, 1, 2]), gpu)
        for name in ("a", "b", "c")
        for gpu in (2, 8)
    ]
    gang = pods(draw.randint(2, 9), gpu=2)
    uids = tuple(each.uid for each in gang)
    asked = problem(gang, types, gangs=[Gang("g", uids)], uniform=[Uniform("g", uids, MODEL, strict=False)])
    plan = solve(asked)
    assert verify(asked, plan) == []
    singles = (solve(problem(gang, types[n : n + 2], gangs=asked.gangs)) for n in (0, 2, 4))
    assert plan.cost == min((each.cost for each in singles if each.placements), default=0)


def test_the_verifier_finds_a_mixed_gang():
    gang = [pod("a", gpu=4), pod("b", gpu=4)]
    loose = problem(gang, model("a100", 4, left=1), model("h100", 9))
    asked = replace(loose, uniform=(Uniform("g", tuple(each.uid for each in gang), MODEL),))
    assert verify(asked, solve(loose)) == [f"gang g: its nodes do not have one value of {MODEL}"]
