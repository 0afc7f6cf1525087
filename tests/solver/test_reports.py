"""Wrong decisions that users of other autoscalers have reported. Types s, m and l cost 1, 2 and 4."""

from provisor.model import keys
from provisor.model.keys import ZONE
from provisor.model.labels import Taint, Toleration
from provisor.model.pods import HostPort, NodePreference, Volume
from provisor.policy.decide import decide
from tests.builders import (
    TYPES,
    S,
    daemon,
    instance_type,
    machine,
    node,
    pod,
    pods,
    provisioner,
    require,
    snapshot,
    spread,
    term,
)
from tests.solver.checked import attempt, solved, where

WEB = {"app": "web"}
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


def test_a_host_port_that_a_daemon_takes_everywhere_buys_nothing():
    proxy = daemon("edge-proxy", host_ports=[HostPort(8080)])
    outcome = attempt(proxy, pod(cpu=0.1, host_ports=[HostPort(8080)]))
    assert outcome.machines == ()
    assert "8080" in outcome.unplaced["pod"]
    assert "edge-proxy" in outcome.unplaced["pod"]
    assert solved(proxy, pod(cpu=0.1, host_ports=[HostPort(8080, "UDP")])).types == ["s"]


def with_volumes(count, name, **fields):
    return [pod(f"{name}-{n}", 0.1, volumes=[Volume(f"{name}-{n}", "ebs")], **fields) for n in range(count)]


def test_nodes_with_spare_cpu_and_no_free_attachment_do_not_hold_more_volumes():
    full = [[node(name, 8, 16, attach_limits={"ebs": 5}), with_volumes(5, name, node=name)] for name in "xyz"]
    assert solved(full, with_volumes(5, "new")).types == ["s"]
    limited = [
        instance_type(name, 2 * price, 4 * price, price, attach_limits={"ebs": 5})
        for name, price in [("s", 1), ("m", 2), ("l", 4)]
    ]
    assert solved(full, limited, with_volumes(12, "new")).types == ["s"] * 3


def test_preferring_unmanaged_nodes_does_not_block_a_purchase():
    unmanaged = where(keys.PROVISIONER, "DoesNotExist")
    assert solved(pod(node_preferences=[NodePreference(unmanaged)])).types == ["s"]
    assert attempt(pod(node_terms=[unmanaged])).machines == ()


def test_a_spread_ignores_the_domains_of_a_provisioner_that_the_pod_cannot_use():
    taints = [Taint("dedicated")]
    first = provisioner("a", labels={"pool": "A"}, taints=taints, requirements=[require("slot", "In", "1")])
    second = provisioner("b", labels={"pool": "B"}, requirements=[require("slot", "In", "2", "3")])
    replica = {
        "cpu": 2,
        "labels": WEB,
        "node_selector": {"pool": "A"},
        "tolerations": [Toleration("dedicated")],
        "spreads": [spread("slot", WEB, honor_taints=True)],
    }
    running = [
        node(cpu=2, labels={"pool": "A", "slot": "1"}, taints=taints),
        pod("old", node="node", **replica),
    ]
    outcome = solved(TYPES, first, second, running, pod(**replica))
    assert (outcome.types, outcome.provisioners) == (["s"], ["a"])
    assert outcome.machines[0].labels == {"slot": "1"}


def test_anti_affinity_works_on_the_deprecated_zone_key():
    replica = {"labels": WEB, "anti_affinity": [term(OLD_ZONE, WEB)]}
    running = [node(labels={OLD_ZONE: "a"}), pod("old", node="node", **replica)]
    one = solved(running, pod(**replica))
    assert one.types == ["s"]
    assert one.zones in (["b"], ["c"])
    assert solved(running, pods(2, **replica)).zones == ["b", "c"]


def test_affinity_counts_the_pods_that_a_booting_machine_holds_room_for():
    replica = {"cpu": 1.5, "labels": WEB, "affinity": [term(ZONE, WEB)]}
    first_round = solved(S, pods(2, **replica))
    assert first_round.types == ["s", "s"]
    assert len(set(first_round.zones)) == 1
    booting = [node("booting", cpu=2, zone="b", ready=False), pod("held", node="booting", **replica)]
    assert solved(S, booting, pod(**replica)).zones == ["b"]


def test_machines_that_have_not_launched_are_not_bought_again():
    replicas = pods(2, cpu=1.5, labels=WEB, affinity=[term(ZONE, WEB)])
    bought = [machine(f"m{n}", S, "b", planned=[each]) for n, each in enumerate(replicas)]
    assert decide(snapshot(S, replicas, bought)).plan.machines == ()
    late = pod("late", 1.5, labels=WEB, affinity=[term(ZONE, WEB)])
    (third,) = decide(snapshot(S, replicas, bought, late)).plan.machines
    assert {choice.zone for choice in third.choices} == {"b"}
