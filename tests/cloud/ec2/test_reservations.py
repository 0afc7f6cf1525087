"""Capacity Reservations, Capacity Blocks and placement groups."""

import pytest
from msgspec.structs import replace

from provisor.cloud.readiness import Readiness, stock_of
from provisor.model import keys
from tests.builders import require
from tests.cloud.ec2.account import ZONES

FLEET, RESERVED, HOUR = "ec2:CreateFleet", "m5.large/a/reserved", 3600.0
TARGETED = {"reservations": [{"match": "targeted"}]}


def reserved_offerings(provider, owner):
    offerings = (each for kind in provider.catalog(owner).types for each in kind.offerings)
    return {each.reservation: each for each in offerings if each.capacity_type == keys.RESERVED_CAPACITY}


def test_selected_reservations_are_free_offerings_with_a_count(rig):
    add = rig.wire.reservations.add
    named, tagged, _ = add("m5.large", 2), add("m5.2xlarge", 1, {"team": "ml-1"}), add("m5.large", 9)
    owner = rig.provisioner_with({"reservations": [{"id": named}, {"tags": {"team": "ml-*"}}]})
    provider = rig.start()
    found = reserved_offerings(provider, owner)
    assert {name: (e.price, e.remaining, e.total) for name, e in found.items()} == {
        named: (0, 2, 2),
        tagged: (0, 1, 1),
    }
    assert found[named].labels["karpenter.k8s.aws/capacity-reservation-id"] == named
    assert not reserved_offerings(provider, rig.provisioner) and not provider.catalog(owner).remarks


def test_a_reserved_launch_targets_its_reservation_and_runs_on_as_on_demand_when_that_ends(rig):
    name, owner, provider = (
        rig.wire.reservations.add("m5.large", 2),
        rig.provisioner_with(TARGETED),
        rig.start(),
    )
    result = provider.launch(rig.request(RESERVED, "m5.large/a", count=3, provisioner=owner))
    assert [each.code for each in result.failures] == ["ReservationCapacityExceeded"]
    assert rig.launched_with()[0]["CapacityReservationSpecification"] == {
        "CapacityReservationPreference": "capacity-reservations-only",
        "CapacityReservationTarget": {"CapacityReservationId": name},
    }
    for instances in (result.instances, provider.instances()):
        assert [(each.capacity_type, each.reservation) for each in instances] == [("reserved", name)] * 2
    rig.clock.now += 31
    assert reserved_offerings(provider, owner)[name].remaining == 0
    rig.wire.reservations.fields[name]["state"] = "expired"
    rig.clock.now += 31
    assert [each.capacity_type for each in provider.instances()] == ["on-demand"] * 2
    assert [each.code for each in provider.launch(rig.request(RESERVED, provisioner=owner)).failures] == [
        "ReservationGone"
    ]


def test_other_launches_keep_out_of_open_reservations_only_where_those_are_counted(rig):
    rig.start().launch(rig.request(provisioner=rig.provisioner_with(TARGETED)))
    assert rig.launched_with()[0]["CapacityReservationSpecification"] == {
        "CapacityReservationPreference": "none"
    }
    rig.start().launch(rig.request())
    assert "CapacityReservationSpecification" not in rig.launched_with()[0]


@pytest.mark.parametrize(
    ("fields", "market", "bought_as", "lead"),
    [
        ({"reservationType": "capacity-block"}, "capacity-block", "capacity-block", HOUR / 2),
        ({"interruptible": "true"}, "interruptible-capacity-reservation", "reserved-capacity", 0),
        ({}, None, "on-demand", 0),
    ],
)
def test_each_kind_of_reservation_is_launched_its_own_way_and_its_end_is_known(
    rig, fields, market, bought_as, lead
):
    end, owner, provider = float(int(rig.clock())) + 9 * HOUR, rig.provisioner_with(TARGETED), rig.start()
    name = rig.wire.reservations.add("m5.large", 1, endDate=end, **fields)
    offering = reserved_offerings(provider, owner)[name]
    assert (offering.ends_at, offering.reclaims) == (end - lead, bool(market))
    assert provider.launch(rig.request(RESERVED, provisioner=owner)).instances
    assert rig.launched_with()[0].get("InstanceMarketOptions", {}).get("MarketType") == market
    assert rig.wire.sent(FLEET)[0]["TargetCapacitySpecification"]["DefaultTargetCapacityType"] == bought_as


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"state": "expired"}, "is expired; remove it, or name another"),
        ({"state": "scheduled", "startDate": 2e9}, "is scheduled and starts at 2033-05-18T03:33:20Z"),
        ({"instancePlatform": "Windows"}, "is not used, as it is for Windows"),
        ({"availabilityZone": "us-east-1f"}, "no selected subnet is in us-east-1f"),
    ],
)
def test_a_reservation_that_cannot_be_used_shows_in_a_condition_and_the_rest_is_bought(rig, fields, said):
    owner = rig.provisioner_with(
        {"reservations": [{"id": rig.wire.reservations.add("m5.large", 1, **fields)}]}
    )
    provider = rig.start()
    assert provider.check(owner) == [] and said in stock_of(owner, 0, provider.catalog(owner)).message
    assert not any(each.available for each in reserved_offerings(provider, owner).values())


def test_a_provisioner_with_nothing_but_reservations_says_which_right_is_missing(rig):
    rig.wire.failures["ec2:DescribeCapacityReservations"] = ("UnauthorizedOperation", "No", 403)
    only = [require(keys.CAPACITY_TYPE, "In", keys.RESERVED_CAPACITY)]
    owners = [rig.provisioner_with(TARGETED, requirements=only), replace(rig.provisioner, name="other")]
    readiness = Readiness(rig.start(), rig.clock, lambda: None)
    readiness.follow(owners)
    for job in readiness.due():
        job()
    broken, other = (readiness.judged(each).problem for each in owners)
    assert "allow ec2:DescribeCapacityReservations" in broken and not other


def zones_asked(rig):
    configs = rig.wire.sent(FLEET)[-1]["LaunchTemplateConfigs"]
    return {
        (each["InstanceType"], each["AvailabilityZone"]) for config in configs for each in config["Overrides"]
    }


def test_a_gang_gets_a_cluster_placement_group_of_its_own_until_its_machines_are_gone(rig):
    owner, provider, groups = (
        rig.provisioner_with({"placementGroup": {"perGang": True}}),
        rig.start(),
        rig.wire.groups,
    )
    groups.add("theirs", "cluster")
    assert provider.check(owner) == []

    def group_of(gang):
        provider.launch(rig.request("m5.large/a", "m5.large/b", "t3.medium/a", provisioner=owner, group=gang))
        return rig.launched_with()[0].get("Placement", {}).get("GroupName")

    first = group_of("ml/first")
    assert zones_asked(rig) == {("m5.large", ZONES[0])} and groups.strategies[first] == "cluster"
    assert group_of("ml/first") == first != group_of("ml/second") and group_of("") is None
    provider.tidy()
    assert len(groups.strategies) == 3
    groups.in_use, rig.clock.now = {first}, rig.clock.now + 301
    provider.tidy()
    assert groups.strategies.keys() == {"theirs", first}


def test_a_named_cluster_placement_group_rules_out_some_types_and_then_other_zones(rig):
    owner, provider = rig.provisioner_with({"placementGroup": {"name": "racks"}}), rig.start()
    assert "racks is not an available placement group" in provider.check(owner)[0].message
    rig.wire.groups.add("racks", "cluster")
    rig.clock.now += 6
    assert {"m5.large", "t3.medium"} & provider.catalog(owner).by_name.keys() == {"m5.large"}
    (instance,) = provider.launch(rig.request("m5.large/a", "m5.large/b", provisioner=owner)).instances
    assert rig.launched_with()[0]["Placement"] == {"GroupId": "pg-1"}
    rig.wire.placed_in[instance.id] = "racks"
    provider.instances()
    assert {e.zone for e in provider.catalog(owner).by_name["m5.large"].offerings if e.available} == {
        ZONES[0]
    }
