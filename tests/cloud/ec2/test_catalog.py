import json
import logging

import pytest
import yaml
from typer.testing import CliRunner

from provisor.api.catalogs import read_catalog
from provisor.cli.main import app
from provisor.cloud import CloudError
from provisor.cloud.ec2.prices import read_price_file
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.errors import InvalidInput
from tests.builders import require
from tests.cloud.ec2.account import PARAMETER, PRICES, REGION, ZONES, price_file
from tests.cloud.ec2.rig import THROTTLED

ON_SALE = PRICES.keys() - {"m5.metal", "mac2.metal"}
PRODUCTS = "pricing:GetProducts"
DENIED = ("AccessDeniedException", "Not for you", 403)


def by_name(catalog):
    return {kind.name: kind for kind in catalog.types}


def prices_of(kind):
    return {(each.zone[-1], each.capacity_type): each.price for each in kind.offerings}


def test_the_catalog_has_the_priced_types_in_the_subnets_zones(rig, caplog):
    provider = rig.start()
    with caplog.at_level(logging.WARNING, "provisor"):
        types = by_name(provider.catalog(rig.provisioner))
        metal = rig.provisioner_with(requirements=[require("karpenter.k8s.aws/instance-size", "In", "metal")])
        assert by_name(provider.catalog(metal)).keys() == {*ON_SALE, "m5.metal"}
    assert types.keys() == ON_SALE
    assert caplog.messages == ["instance types left out because they have no price (1): m5.2xlarge"]
    kind = types["m5.large"]
    assert prices_of(kind) == {(z, c): p for z in "ab" for c, p in [("on-demand", 0.1), ("spot", 0.04)]}
    assert kind.labels[keys.REGION] == REGION and "topology.k8s.aws/zone-id" in kind.offerings[0].labels
    builds = {"m5.large": "x86_64/standard", "m6g.large": "arm64/standard", "inf2.xlarge": "x86_64/neuron"}
    assert all(types[name].image == rig.account.images[build] for name, build in builds.items())


def test_each_source_is_read_in_its_time_and_kept_when_that_fails(rig):
    provider = rig.start()
    catalog = provider.catalog(rig.provisioner)

    def reread(seconds):
        rig.clock.now += seconds
        rig.wire.calls.clear()
        assert provider.catalog(rig.provisioner) is catalog and provider.check(rig.provisioner) == []
        return {action for action, _ in rig.wire.calls}

    assert reread(30) == set()
    assert reread(30) == {"ec2:DescribeSubnets"}
    assert {"ec2:DescribeSpotPriceHistory", PRODUCTS} & reread(840) == {"ec2:DescribeSpotPriceHistory"}
    everything = reread(43_200)
    assert {PRODUCTS, "ec2:DescribeInstanceTypes", "ec2:DescribeInstanceTypeOfferings"} <= everything
    rig.wire.failures = dict.fromkeys(everything, THROTTLED)
    reread(50_000)
    assert provider.data_ages()["list-prices"] == pytest.approx(50_000)


def test_a_new_image_is_drift_for_its_types_unless_the_image_is_pinned(rig):
    provider, old = rig.start(), rig.account.images["x86_64/standard"]
    own, pinned = (
        rig.provisioner_with({"image": each}) for each in ({"parameter": PARAMETER}, {"ids": [old]})
    )
    before = by_name(provider.catalog(rig.provisioner))
    new = rig.account.publish_image("x86_64/standard")
    rig.clock.now += 301
    for follows in (rig.provisioner, own):
        after = by_name(provider.catalog(follows))
        assert (after["m5.large"].image, after["m6g.large"].image) == (new, before["m6g.large"].image)
    assert {kind.name: kind.image for kind in provider.catalog(pinned).types} == dict.fromkeys(
        ("t3.medium", "m5.large", "c5.xlarge", "m5.xlarge", "m5d.xlarge"), old
    )

    provider.catalog(rig.provisioner_with({"image": {"version": "v20260101"}}))
    assert rig.wire.sent("ssm:GetParameter")[-1]["Name"] == (
        "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/arm64/nvidia/"
        "amazon-eks-node-al2023-arm64-nvidia-1.34-v20260101/image_id"
    )


def test_what_a_spec_fails_to_select_shows_in_the_ready_condition(rig):
    provider, backend = rig.start(), rig.account.backend
    elsewhere = backend.create_subnet(backend.create_vpc("10.9.0.0/16").id, "10.9.0.0/24", ZONES[0]).id
    cases = [
        ({"subnets": [{"tags": {"nodes": "other"}}, {"id": elsewhere}]}, "subnets: it selects no subnet"),
        ({"securityGroups": [{"name": "absent"}]}, "securityGroups: it selects no security group"),
        ({"image": {"ids": ["ami-0"]}}, "image: ami-0 is not an available image in us-east-1"),
        ({"image": {"parameter": "/images/no/such"}}, "image: it selects no available image"),
        ({"disk": {"size": "5Gi"}}, "disk.size: it is smaller than the image"),
        ({"userData": "echo"}, "userData: it is not a script"),
    ]
    for spec, message in cases:
        (problem,) = provider.check(rig.provisioner_with(spec))
        assert problem.code == "InvalidSpec" and problem.message.startswith(f"spec.provider.{message}")

    groups = [{"name": "cluster"}, {"id": backend.create_security_group("more", "more", rig.account.vpc).id}]
    chosen = rig.provisioner_with(
        {"subnets": [{"id": rig.account.subnets[ZONES[1]]}], "securityGroups": groups}
    )
    assert {each.zone for kind in provider.catalog(chosen).types for each in kind.offerings} == {ZONES[1]}
    provider.launch(rig.request("m5.large/b", provisioner=chosen))
    (made,) = rig.wire.sent("ec2:CreateLaunchTemplate")
    assert set(made["LaunchTemplateData"]["NetworkInterfaces"][0]["Groups"]) == {
        rig.account.group,
        groups[1]["id"],
    }


def test_a_price_file_overrides_and_stands_in_for_the_pricing_api(rig, tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text(
        f"name,usd_per_hour,zone,capacity_type\nm5.large,0.07\nm5.large,0.01,{ZONES[1]},Spot\nc5.xlarge,0"
    )
    provider = rig.start(prices=path)
    types = by_name(provider.catalog(rig.provisioner))
    expected = {("a", "on-demand"): 0.07, ("b", "on-demand"): 0.07, ("a", "spot"): 0.04, ("b", "spot"): 0.01}
    assert prices_of(types["m5.large"]) == expected
    assert prices_of(types["c5.xlarge"])["a", "on-demand"] == PRICES["c5.xlarge"]

    rig.wire.failures[PRODUCTS] = DENIED
    assert by_name(rig.start(prices=path).catalog(rig.provisioner)).keys() == {"m5.large"}
    with pytest.raises(CloudError, match=r"allow pricing:GetProducts.*or give a price file"):
        rig.start().catalog(rig.provisioner)

    for text, price in [("name,usd_per_hour\nm5.large,0.05", 0.05), ("half saved", 0.05)]:
        path.write_text(text)
        rig.clock.now += 61
        assert prices_of(by_name(provider.catalog(rig.provisioner))["m5.large"])["a", "on-demand"] == price


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("m5.large,-1", "line 2: usd_per_hour: -1 is not the price of an hour"),
        ("m5.large,cheap", "line 2: usd_per_hour: 'cheap' is not a number"),
        ("m5.large,1\nM5.Large,2", "line 3: usd_per_hour: m5.large already has the price 1"),
        (",1", "line 2: name: it is blank"),
        ("m5.large,1,reserved", "line 2: capacity_type: 'reserved' is unknown"),
        ("m5.large,", "it has no prices"),
    ],
)
def test_a_wrong_price_file_is_refused(tmp_path, rows, message):
    (tmp_path / "p.csv").write_text(f"name,usd_per_hour,capacity_type\n{rows}")
    with pytest.raises(InvalidInput, match=f"p.csv: {message}"):
        read_price_file(str(tmp_path / "p.csv"))


def test_a_price_file_reads_as_a_spreadsheet_saves_it(tmp_path):
    text = "Prices;;\r\n\r\nName;USD per hour;Capacity type\r\nm5.large;$ 0,096;On-Demand\r\nc5.large;N/A"
    (tmp_path / "p.csv").write_bytes(text.encode("utf-16"))
    assert read_price_file(str(tmp_path / "p.csv")) == {Scope("m5.large", "", keys.ON_DEMAND): 0.096}


def test_the_command_writes_a_catalog_and_says_what_it_left_out(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("provisor.cloud.ec2.aws.Aws", lambda region: rig.aws())
    path = price_file(tmp_path, {"m5.large": 0.07, "m5.metal": 4, "m5.larg": 1})
    command = ["catalog", "--provider=ec2", f"--region={REGION}", f"--prices={path}", "--isolated"]
    as_yaml, as_json = (CliRunner().invoke(app, command + more) for more in ([], ["-o", "json", "--metal"]))
    (kind,) = read_catalog(yaml.safe_load(as_yaml.stdout)).types
    assert (kind.name, kind.allocatable["memory"], kind.image) == ("m5.large", 6903 * 2**20, "")
    assert read_catalog(json.loads(as_json.stdout)).types[0] == kind and "m5.metal" in as_json.stdout
    assert len({each.zone for each in kind.offerings}) > len(ZONES)
    assert "no price (10): c5.xlarge, " in as_yaml.stderr and "in us-east-1 (1): m5.larg" in as_yaml.stderr
    assert all(action.startswith("ec2:Describe") for action, _ in rig.wire.calls)
