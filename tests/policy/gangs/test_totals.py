"""What the gate counts as the cluster: nodes that a group can use, and what may yet be bought."""

import pytest

from provisor.model import keys
from provisor.model.labels import Taint, Toleration
from provisor.model.settings import Settings
from tests.builders import L, instance_type, limits, node, pod, provisioner, require, running
from tests.policy.gangs.stories import (
    INQUEUE,
    NOTHING_FOR_SALE,
    admitted,
    bound,
    gang,
    group,
    members,
    pods_of,
    runs,
    status,
    verdicts,
    world,
)

HUNDRED = provisioner(limits=limits(cpu=100))


def test_two_groups_are_admitted_and_machines_are_bought_for_one_until_it_ends():
    w = world(HUNDRED, gang("first", 15, 4, age=2), gang("second", 15, 4, age=1), gang("third"))
    assert runs(w, "first")
    assert [status(w, name).phase for name in ("second", "third")] == ["Inqueue", "Pending"]
    assert {machine.group for machine in w.machines.values()} == {"default/first"}
    assert status(w, "second").reason.code == "NoRoom"
    w.finish(pods_of(w, "first"))
    assert runs(w, "second", within=30)
    assert status(w, "first").phase == "Completed"


def test_a_group_above_the_total_says_so_and_reserves_nothing():
    said = verdicts(HUNDRED, group("large", cpu=110, age=1), group("small", cpu=20))
    assert said["small"].admitted and not said["large"].admitted
    assert said["large"].reason.code == "NeverFits"
    assert (
        "needs cpu 110" in said["large"].reason.message and "at most cpu 100" in said["large"].reason.message
    )


def test_with_no_limit_there_is_no_end_to_what_some_type_offers():
    assert admitted(group("cpus", cpu=5000), group("gpus", gpu=1)) == {"cpus"}


@pytest.mark.parametrize(("asked", "names"), [(102, {"job"}), (102.001, set())])
def test_what_was_launched_is_counted_once(asked, names):
    launched = [running(f"m{index}", L, owner=HUNDRED) for index in range(5)]
    used = [pod(f"p{index}", cpu=6, node=f"m{index}") for index in range(5)]
    assert admitted(HUNDRED, launched, node(cpu=10), used, group(cpu=asked)) == names


@pytest.mark.parametrize("cap", [limits(nodes=2), limits(cost=8.0), limits(cpu=16)])
def test_every_kind_of_limit_bounds_the_total(cap):
    groups = [group("fits", cpu=16), group("too-large", cpu=17, age=1)]
    assert admitted(provisioner(limits=cap), groups) == {"fits"}
    assert admitted(provisioner("a"), provisioner("b"), groups, settings=Settings(limits=cap)) == {"fits"}


def test_a_type_that_the_provisioner_rules_out_is_not_counted():
    gpus = instance_type("g", 8, 16, 9, gpu=1)
    assert admitted(L, gpus, group(gpu=1)) == {"job"}
    assert (
        admitted(L, gpus, provisioner(requirements=[require(keys.INSTANCE_TYPE, "In", "l")]), group(gpu=1))
        == set()
    )


def test_a_label_that_the_solver_may_choose_is_within_reach():
    chooses = provisioner(requirements=[require("team", "In", "ml", "web")])
    things = [group(cpu=1), members(node_selector={"team": "ml"})]
    assert admitted(chooses, things) == {"job"}
    assert admitted(things) == set()


@pytest.mark.parametrize("nodes", [[], [node()]], ids=["from-zero", "from-one"])
def test_a_group_larger_than_the_cluster_is_admitted_before_its_pods_exist(nodes):
    w = world(provisioner(limits=limits(cpu=32)), nodes, group(size=4, cpu=12))
    w.run(60)
    assert status(w).phase == "Inqueue" and not w.machines
    w.add(members(count=4, cpu=3))
    assert runs(w) and len(bound(w)) == 4


def test_a_backlog_for_one_node_does_not_lock_out_a_group_for_another():
    w = world(NOTHING_FOR_SALE, node("a", cpu=10), node("b", cpu=10))
    w.add(
        [[group(f"low{n}", cpu=1), members(f"low{n}", node_selector={keys.HOSTNAME: "a"})] for n in range(30)]
    )
    w.run(60)
    assert len(w.objects.pods_on("a")) == 10
    w.add(group("urgent", cpu=1, priority=9), members("urgent", node_selector={keys.HOSTNAME: "b"}))
    assert runs(w, "urgent", within=10)


def test_a_tainted_node_is_no_part_of_the_total():
    taint = Taint("node-role.kubernetes.io/control-plane")
    nodes = [NOTHING_FOR_SALE, node("workers", cpu=10), node("control", cpu=2, taints=[taint])]
    assert admitted(nodes, group(cpu=11)) == set()
    assert admitted(nodes, group(cpu=11), members(count=11)) == set()
    assert admitted(
        nodes, group(cpu=11), members(count=11, tolerations=[Toleration(taint.key, "Exists")])
    ) == {"job"}


def test_pods_that_do_not_exist_yet_may_tolerate_the_only_nodes_that_could_hold_them():
    dedicated = node("gpus", cpu=64, gpu=8, taints=[Taint("dedicated")])
    assert admitted(NOTHING_FOR_SALE, node(), dedicated, group(cpu=1, gpu=8), group("wide", cpu=32)) == {
        "job",
        "wide",
    }


def test_a_gang_whose_pod_no_machine_holds_gives_up_its_reservation():
    things = [HUNDRED, gang("wide", 10, 10, age=1), gang("fine", 10, 5)]
    said = verdicts(things, dry_run=True)
    assert (said["wide"].admitted, said["wide"].reason.code, said["fine"].admitted) == (
        False,
        "NeverFits",
        True,
    )
    w = world(things)
    assert runs(w, "fine")
    w.settle()
    assert (status(w, "wide").phase, status(w, "wide").reason.code) == ("Pending", "NeverFits")
    assert all(machine.group == "default/fine" for machine in w.machines.values())


def test_an_admitted_group_that_no_longer_fits_goes_back():
    assert not verdicts(HUNDRED, group(cpu=101, phase=INQUEUE))["job"].admitted


def test_a_type_that_is_larger_than_a_limit_adds_nothing_to_the_total():
    gpus = instance_type("g", 64, 256, 9, gpu=8)
    assert admitted(provisioner(limits=limits(cpu=64)), L, gpus, group(gpu=1)) == {"job"}
    assert admitted(provisioner(limits=limits(cpu=63)), L, gpus, group(gpu=1)) == set()
    assert admitted(provisioner(limits=limits(cpu=1)), node(gib=8), group(gib=9)) == set()
