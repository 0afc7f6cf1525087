import base64
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from provisor.cloud import Tracker
from provisor.cloud.ec2 import errors
from provisor.cloud.ec2.fleet import plan_fleet
from provisor.cloud.ec2.images import Image
from provisor.cloud.ec2.pools import select
from provisor.cloud.ec2.shapes import read_shape
from provisor.cloud.ec2.site import Site
from provisor.cloud.ec2.spec import Spec
from provisor.cloud.ec2.subnets import Addresses
from provisor.model import keys
from provisor.model.actions import CreateMachine, UpdateMachine
from provisor.model.catalog import Choice, Scope
from provisor.model.instances import FailureKind, LaunchRequest
from provisor.model.values import EMPTY
from provisor.policy.decide import decide
from tests import builders
from tests.cloud.ec2.account import CLUSTER, ROLE, ZONES
from tests.cloud.ec2.rig import THROTTLED
from tests.cloud.ec2.test_shapes import described
from tests.cloud.ec2.test_userdata import CLUSTER_DETAILS

FLEET = "ec2:CreateFleet"
M5 = read_shape(described("m5.large"))
CAPACITY, QUOTA, CONFIG = FailureKind.CAPACITY, FailureKind.QUOTA, FailureKind.CONFIG
TRIED = Scope("m5.large", ZONES[0], keys.ON_DEMAND)


def tags_of(resource):
    return {tag["Key"]: tag["Value"] for tag in resource["Tags"]}


def test_a_fleet_ranks_its_choices_and_boots_each_from_a_locked_down_template(rig):
    spec = {"tags": {"team": "a b,c"}, "disk": {"size": "100G", "iops": 4000}, "userData": "#!/bin/sh\nhi"}
    request = rig.request(
        "m6g.large/b", "m5.large/a/spot", "m5.large/a", "m6g.large/a", provisioner=rig.provisioner_with(spec)
    )
    (instance,) = rig.start().launch(request).instances
    assert instance.provider_id == f"aws:///us-east-1b/{instance.id}"

    (call,) = rig.wire.sent(FLEET)
    assert (call["Type"], call["OnDemandOptions"]) == ("instant", {"AllocationStrategy": "prioritized"})
    ranked = {}
    for config in call["LaunchTemplateConfigs"]:
        name, version = config["LaunchTemplateSpecification"].values()
        (stored,) = rig.account.ec2.describe_launch_template_versions(
            LaunchTemplateName=name, Versions=[version]
        )["LaunchTemplateVersions"]
        data = stored["LaunchTemplateData"]
        ranked |= {
            e["Priority"]: (e["InstanceType"], e["SubnetId"], data["ImageId"]) for e in config["Overrides"]
        }
        assert (
            data["MetadataOptions"].items()
            >= {"HttpTokens": "required", "HttpPutResponseHopLimit": 1}.items()
        )
        disk = data["BlockDeviceMappings"][0]["Ebs"]
        assert (
            disk.items() >= {"Encrypted": True, "VolumeSize": 94, "VolumeType": "gp3", "Iops": 4000}.items()
        )
        assert data["IamInstanceProfile"] == {"Name": ROLE}
        assert data["NetworkInterfaces"][0]["Groups"] == [rig.account.group]
        assert b"#!/bin/sh\nhi" in base64.b64decode(data["UserData"])
    (a, b), images = rig.account.subnets.values(), rig.account.images
    arm, x86 = images["arm64/standard"], images["x86_64/standard"]
    assert ranked == {0: ("m6g.large", b, arm), 1: ("m5.large", a, x86), 2: ("m6g.large", a, arm)}
    assert [each["ResourceType"] for each in call["TagSpecifications"]] == ["instance", "volume", "fleet"]
    for each in call["TagSpecifications"]:
        assert tags_of(each) == {
            "Name": "prod/default",
            "team": "a b,c",
            f"kubernetes.io/cluster/{CLUSTER}": "owned",
            keys.PROVISIONER: "default",
            "provisor.dev/launch-id": request.id,
        }


def site_of(spec, cluster, subnets, image):
    return Site(spec, cluster, subnets, ("sg-1",), (image,), ROLE, None, (), ())


def planned(choices, min_count=1, own_spot_prices=False, cluster=CLUSTER_DETAILS, **spec):
    spec = Spec.model_validate({"subnets": [{"id": "subnet-1"}], "instanceProfile": ROLE, **spec})
    subnets = {choice.zone: (f"subnet-{choice.zone}",) for choice in choices}
    site = site_of(spec, cluster, subnets, Image("ami-1", "x86_64", "", "/dev/xvda", EMPTY))
    shapes = {each.instance_type: replace(M5, name=each.instance_type) for each in choices}
    request, addresses = LaunchRequest("id", "default", tuple(choices), 8, min_count), Addresses(lambda: 0)
    addresses.listed({subnet: 4000 for (subnet,) in subnets.values()})
    return plan_fleet(request, site, select(request, site, shapes, addresses), own_spot_prices)


@pytest.mark.parametrize(("zones", "single"), [("a", "SingleAvailabilityZone"), ("ab", "SingleInstanceType")])
def test_a_gang_asks_for_all_or_nothing(zones, single):
    options = planned([Choice("m", zone, keys.ON_DEMAND, 1) for zone in zones], 8).parameters[
        "OnDemandOptions"
    ]
    assert options == {"AllocationStrategy": "prioritized", "MinTargetCapacity": 8, single: True}


@pytest.mark.parametrize(
    ("own", "strategy"), [(False, "price-capacity-optimized"), (True, "capacity-optimized-prioritized")]
)
def test_spot_follows_our_ranking_only_where_the_user_set_its_prices(own, strategy):
    call = planned([Choice("m", "a", keys.SPOT, 1)], own_spot_prices=own).parameters
    assert call["SpotOptions"] == {"AllocationStrategy": strategy}
    assert ("Priority" in call["LaunchTemplateConfigs"][0]["Overrides"][0]) == own


@pytest.mark.parametrize(("zones", "pools", "types"), [("ab", 120, 60), ("abcdef", 300, 50)])
def test_a_fleet_keeps_the_best_choices_within_ec2s_bounds(zones, pools, types):
    fleet = planned([Choice(f"t{n}", zone, keys.ON_DEMAND, n) for n in range(100) for zone in zones])
    assert len(fleet.selection.pools) == pools
    assert {pool.scope.instance_type for pool in fleet.selection.pools} == {f"t{n}" for n in range(types)}


def test_an_ipv6_cluster_gets_an_address_and_a_public_one_only_on_request():
    def interface(**settings):
        (template,) = planned([Choice("m", "a", keys.ON_DEMAND, 1)], **settings).templates.values()
        return template["LaunchTemplateData"]["NetworkInterfaces"][0]

    assert not interface().keys() & {"Ipv6AddressCount", "AssociatePublicIpAddress"}
    assert interface(cluster=replace(CLUSTER_DETAILS, cidr="fd00::/108"))["Ipv6AddressCount"] == 1
    assert interface(associatePublicIP=False)["AssociatePublicIpAddress"] is False


def test_an_answer_may_group_its_instances_but_must_say_where_they_are():
    fleet = planned([Choice("m", zone, keys.ON_DEMAND, 1) for zone in "ab"])
    entry = {"InstanceIds": ["i-1", "i-2"], "InstanceType": "m"}
    placed = entry | {"LaunchTemplateAndOverrides": {"Overrides": {"SubnetId": "subnet-b"}}}
    found = fleet.instances({"Instances": [placed]}, 0)
    assert [each.provider_id for each in found] == ["aws:///b/i-1", "aws:///b/i-2"]
    with pytest.raises(LookupError):
        list(fleet.instances({"Instances": [entry]}, 0))


@pytest.mark.parametrize(
    ("code", "kind", "scope", "not_ready"),
    [
        ("InsufficientInstanceCapacity", CAPACITY, TRIED, False),
        ("UnfulfillableCapacity", CAPACITY, TRIED, False),
        ("Unsupported", CAPACITY, TRIED, False),
        ("ReservationCapacityExceeded", CAPACITY, TRIED, False),
        ("VcpuLimitExceeded", QUOTA, replace(TRIED, zone=""), False),
        ("MaxSpotInstanceCountExceeded", QUOTA, replace(TRIED, zone=""), False),
        ("MaxFleetCountExceeded", QUOTA, Scope(), False),
        ("InsufficientFreeAddressesInSubnet", CONFIG, Scope(zone=ZONES[0]), False),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", QUOTA, Scope(capacity_type=keys.SPOT), False),
        ("RequestLimitExceeded", CONFIG, Scope(), False),
        ("UnauthorizedOperation", CONFIG, Scope(), True),
        ("InvalidAMIID.NotFound", CONFIG, Scope(), True),
        ("InvalidUserData.Malformed", CONFIG, Scope(), True),
        ("InvalidParameterValue", CONFIG, Scope(), True),
        ("PendingVerification", CONFIG, Scope(), True),
        ("SpotMaxPriceTooLow", CONFIG, TRIED, False),
        ("NeverHeardOf", CONFIG, TRIED, False),
    ],
)
def test_each_error_in_a_fleets_answer_hides_what_it_is_about(code, kind, scope, not_ready):
    failure = errors.refusal(code, "", TRIED)
    assert (failure.kind, failure.code, failure.scope) == (kind, code, scope)
    assert errors.is_misconfiguration(code, "") == not_ready


def test_a_refusal_of_the_settings_shows_in_the_ready_condition_for_a_while(rig):
    provider = rig.start()
    rig.wire.stock, rig.wire.shortage = 0, ("InvalidParameterValue", "The instance type needs ENA")
    assert [each.scope for each in provider.launch(rig.request()).failures] == [TRIED]
    assert provider.check(rig.provisioner) == []

    rig.wire.failures[FLEET] = (
        "UnauthorizedOperation",
        "No. Encoded authorization failure message: xyz",
        403,
    )
    result = provider.launch(rig.request("m5.large/a", "m5.large/b"))
    assert result.definite and [each.scope for each in result.failures] == [Scope()]
    (problem,) = provider.check(rig.provisioner)
    assert problem.message == (
        "UnauthorizedOperation: ec2:CreateFleet failed in us-east-1: No; "
        "allow ec2:CreateFleet, as the policy that `provisor iam-policy` prints does"
    )
    assert provider.check(rig.provisioner_with({"instanceProfile": "edited"})) == []
    rig.clock.now += 91
    assert provider.check(rig.provisioner) == []


def test_a_full_subnet_is_passed_over_and_its_zone_hidden_only_when_none_is_left(rig):
    small = rig.account.add_subnet(ZONES[0], "10.0.128.0/24")
    provider = rig.start()
    rig.wire.stock, rig.wire.shortage = 0, ("InsufficientFreeAddressesInSubnet", "full")
    failures = [provider.launch(rig.request()).failures[0] for _ in range(3)]
    tried = [call["LaunchTemplateConfigs"][0]["Overrides"][0]["SubnetId"] for call in rig.wire.sent(FLEET)]
    assert tried == [rig.account.subnets[ZONES[0]], small]
    assert [(e.avoided, e.scope) for e in failures] == [(is_so, Scope(zone=ZONES[0])) for is_so in (1, 0, 0)]

    def open_zones():
        return {
            each.zone
            for kind in provider.catalog(rig.provisioner).types
            for each in kind.offerings
            if each.available
        }

    assert open_zones() == {ZONES[1]}
    rig.clock.now += 181
    assert open_zones() == set(ZONES)


def test_every_retry_carries_one_token_and_a_refusal_settles_nothing_that_is_in_doubt(rig):
    provider, request = rig.start(attempts=2), rig.request(count=2)
    rig.wire.failures[FLEET] = [THROTTLED]
    rig.hide_new_instances(True)
    rig.lose_replies(True)
    assert not provider.launch(request).definite and len(rig.running()) == 2
    rig.lose_replies(False)
    rig.wire.failures[FLEET] = [("AuthFailure", "The credentials expired", 401)]
    assert not provider.launch(request).definite
    rig.account.publish_image("x86_64/standard")
    rig.clock.now += 301
    result = provider.launch(request)
    assert result.definite and {each.id for each in result.instances} == rig.running()


def test_a_launch_whose_call_changed_across_a_restart_is_adopted_by_its_tag(rig):
    request = rig.request(count=3)
    rig.limit_stock(2)
    rig.hide_new_instances(True)
    first = rig.start().launch(request)
    rig.account.publish_image("x86_64/standard")
    rig.limit_stock(9)
    provider = rig.start()
    unseen = provider.launch(request)
    assert not unseen.definite and unseen.failures[0].code == "IdempotentParameterMismatch"
    rig.hide_new_instances(False)
    assert not provider.launch(request).definite, "a third instance might still show"
    rig.clock.now += 1000
    adopted = provider.launch(request)
    assert adopted.definite and len(rig.running()) == 2
    assert {(e.id, e.image) for e in adopted.instances} == {(e.id, e.image) for e in first.instances}


def test_a_template_is_shared_made_again_if_it_vanishes_and_deleted_when_idle(rig):
    provider, ec2 = rig.start(refresh_seconds=30), rig.account.ec2
    ec2.create_launch_template(LaunchTemplateName="theirs", LaunchTemplateData={"ImageId": "ami-1"})
    for launcher in (provider, provider, rig.start()):
        assert launcher.launch(rig.request("m5.large/a/spot")).instances
    (name,) = set(rig.account.templates()) - {"theirs"}

    ec2.delete_launch_template(LaunchTemplateName=name)
    missing = ("InvalidLaunchTemplateName.NotFoundException", "", 400)
    rig.wire.failures[FLEET] = [missing]
    assert provider.launch(rig.request()).instances
    rig.wire.failures[FLEET] = [missing] * 2
    assert not provider.launch(rig.request()).definite
    assert provider.launch(rig.request()).instances

    provider.tidy()
    assert set(rig.account.templates()) == {"theirs", name}
    rig.clock.now += 61
    provider.tidy()
    assert rig.account.templates() == ["theirs"]


def test_one_protected_instance_does_not_keep_the_others_running(rig):
    provider = rig.start()
    protected, *others = (each.id for each in provider.launch(rig.request(count=3)).instances)
    rig.account.ec2.modify_instance_attribute(InstanceId=protected, DisableApiTermination={"Value": True})
    rig.account.ec2.stop_instances(InstanceIds=others[:1])
    assert Counter(each.state for each in provider.instances()) == {"Running": 2, "Stopped": 1}
    failed = provider.terminate([protected, "i-0123456789abcdef0", *others])
    assert {key: each.code for key, each in failed.items()} == {protected: "OperationNotPermitted"}
    assert rig.running() == {protected}


def test_an_operator_that_is_given_another_clusters_name_sees_and_ends_none_of_its_instances(rig):
    def operator_in(uid):
        return rig.start(client=SimpleNamespace(list=lambda *_, **__: [{"metadata": {"uid": uid}}]))

    (instance,) = operator_in("prod").launch(rig.request()).instances
    mistaken = operator_in("staging")
    assert mistaken.instances() == []
    assert mistaken.terminate([instance.id]) == mistaken.disown([instance.id]) == {}
    assert [(e.id, e.state) for e in operator_in("prod").instances()] == [(instance.id, "Running")]


@pytest.mark.parametrize(("variant", "boots"), [("standard", False), ("", True)])
def test_the_first_graviton_gets_only_an_image_of_the_users_own(variant, boots):
    site = site_of(
        Spec.model_construct(), CLUSTER_DETAILS, {}, Image("ami-1", "arm64", variant, "/dev/xvda", EMPTY)
    )
    assert site.image_for(read_shape(described("m6g.large")))
    assert bool(site.image_for(replace(read_shape(described("m6g.large")), name="a1.large"))) == boots


def test_a_thousand_machines_of_a_few_shapes_take_a_few_calls(rig):
    kinds = ["m5.large"] * 7 + ["m6g.large", "c5.xlarge", "m5.xlarge"]
    pods = [
        builders.pod(
            f"p-{n}", 1.5 if kind.endswith(".large") else 3, node_selector={keys.INSTANCE_TYPE: kind}
        )
        for n, kind in enumerate(kinds * 100)
    ]
    on_demand = rig.provisioner_with(
        requirements=[builders.require(keys.CAPACITY_TYPE, "In", keys.ON_DEMAND)]
    )
    tracker, machines = Tracker(rig.start(), rig.clock), []
    tracker.follow([on_demand])
    rig.wire.invented = []
    for _ in ("buy", "launch", "bind"):
        tracker.run()
        known = {"cloud": tracker.view(), "catalogs": tracker.catalogs(), "now": rig.clock()}
        decision = decide(builders.snapshot(on_demand, pods, machines, **known))
        machines += [each.machine for each in builders.actions(decision, CreateMachine)]
        tracker.submit(decision.actions)
    bound = {each.after.status.instance_id for each in builders.actions(decision, UpdateMachine)}
    assert len(machines) == len(bound) == 1000 and bound == set(rig.wire.invented)
    assert len(rig.wire.sent(FLEET)) <= 20
