"""`catalog --public`, against a server on loopback that has the price list's documented form."""

import csv
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from provisor.api.catalogs import read_catalog
from provisor.cli.main import app
from provisor.model import keys
from tests import manual
from tests.test_docs import SHOWN

EXAMPLES = manual.ROOT / "examples"
ROOT = "/offers/v1.0/aws/AmazonEC2"
LINUX = {
    "SKU": "X",
    "TermType": "OnDemand",
    "PriceDescription": 'per "hour", on demand',
    "Unit": "Hrs",
    "PricePerUnit": "0.0960000000",
    "Currency": "USD",
    "Location Type": "AWS Region",
    "Instance Type": "m5.large",
    "vCPU": "2",
    "Physical Processor": "Intel Xeon Platinum 8175",
    "Memory": "8 GiB",
    "Storage": "EBS only",
    "Tenancy": "Shared",
    "Operating System": "Linux",
    "License Model": "No License required",
    "CapacityStatus": "Used",
    "GPU": "NA",
    "MarketOption": "OnDemand",
    "Pre Installed S/W": "NA",
}
OTHER_WAYS_TO_PAY = [
    {"TermType": "Reserved"},
    {"Operating System": "Windows"},
    {"Tenancy": "Dedicated"},
    {"CapacityStatus": "UnusedCapacityReservation"},
    {"MarketOption": "CapacityBlock"},
    {"Pre Installed S/W": "SQL Web"},
    {"Location Type": "AWS Outposts"},
    {"Instance Type": "", "Unit": "GB-Mo"},
]
OTHER_TYPES = [
    {"Instance Type": "m7g.large", "Physical Processor": "AWS Graviton3 Processor"},
    {
        "Instance Type": "p4d.24xlarge",
        "vCPU": "96",
        "Memory": "1,152 GiB",
        "GPU": "8",
        "Storage": "8 x 1000 NVMe SSD",
    },
    {"Instance Type": "inf2.xlarge", "vCPU": "4", "GPU": "1"},
    {"Instance Type": "m5.metal", "vCPU": "96", "Memory": "384 GiB"},
    {"Instance Type": "x9.large", "Memory": "NA"},
]


class PriceList(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.downloads, self.cut = 0, 0
        self.publish("20260701000000", "0.0960000000")

    def publish(self, version, price):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
        date = f"{version[:4]}-{version[4:6]}-{version[6:8]}T00:00:00Z"
        about = {"FormatVersion": "v1.0", "Disclaimer": "none", "Publication Date": date, "Version": version}
        writer.writerows([*about.items(), ("OfferCode", "AmazonEC2"), LINUX])
        others = (each | {"PricePerUnit": wrong} for each in OTHER_WAYS_TO_PAY for wrong in ("0.01", "9"))
        writer.writerows((LINUX | each).values() for each in (*others, {"PricePerUnit": price}, *OTHER_TYPES))
        path = f"{ROOT}/{version}/us-east-1/index"
        index = {"regions": {"us-east-1": {"regionCode": "us-east-1", "currentVersionUrl": f"{path}.json"}}}
        self.files = {f"{ROOT}/current/region_index.json": json.dumps(index), f"{path}.csv": text.getvalue()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in self.server.files:
            return self.send_error(404)
        body, is_list = self.server.files[self.path].encode(), self.path.endswith(".csv")
        self.server.downloads += is_list
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: len(body) - self.server.cut * is_list])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with PriceList() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run(server, *flags):
    url = f"--price-list-url=http://127.0.0.1:{server.server_port}"
    return CliRunner().invoke(app, ["catalog", "--provider=ec2", "--public", url, "-o", "json", *flags])


def listed(server, *flags):
    result = run(server, *flags)
    assert result.exit_code == 0, result.exception
    return read_catalog(json.loads(result.stdout))


def test_it_keeps_the_linux_on_demand_price_and_says_what_it_assumed(server):
    result = run(server)
    catalog = read_catalog(json.loads(result.stdout))
    assert list(catalog.by_name) == ["inf2.xlarge", "m5.large", "m7g.large", "p4d.24xlarge"]
    inferentia, intel, arm, gpus = catalog.types
    assert [(e.zone, e.capacity_type, e.price) for e in intel.offerings] == [
        (f"us-east-1{letter}", "on-demand", 0.096) for letter in "abc"
    ]
    assert (intel.allocatable["cpu"], intel.allocatable["pods"]) == (1930, 29)
    assert (intel.labels[keys.ARCH], arm.labels[keys.ARCH]) == ("amd64", "arm64")
    assert (gpus.capacity["nvidia.com/gpu"], inferentia.capacity["nvidia.com/gpu"]) == (8, 0)
    assert gpus.labels["karpenter.k8s.aws/instance-memory"] == str(1152 * 1024)
    assert json.loads(result.stdout)["pricesAsOf"].startswith("2026-07-01")
    assert catalog.any_zone and "every type is sold in every zone" in catalog.assumptions
    for said in ("us-east-1 is assumed", "2026-07-01", "no spot prices", "gives no size: x9.large"):
        assert said in result.stderr


def test_zones_metal_and_own_prices_can_be_given(server, tmp_path):
    (tmp_path / "own.csv").write_text("name,usd_per_hour,capacity_type\nm5.large,0.03,spot\n")
    catalog = listed(server, "--zone=us-east-1d", "--metal", f"--prices={tmp_path / 'own.csv'}")
    assert [(e.zone, e.price) for e in catalog.by_name["m5.large"].offerings] == [
        ("us-east-1d", 0.096),
        ("us-east-1d", 0.03),
    ]
    assert "m5.metal" in catalog.by_name and not catalog.any_zone


def test_a_version_is_downloaded_once_and_serves_while_the_list_is_down(server):
    assert listed(server) == listed(server) and server.downloads == 1
    server.publish("20260801000000", "0.09")
    assert listed(server).by_name["m5.large"].offerings[0].price == 0.09
    server.files = {}
    assert "the earlier download" in run(server).stderr
    assert listed(server).by_name["m5.large"].offerings[0].price == 0.09


def test_a_download_that_breaks_off_is_neither_used_nor_kept(server):
    server.cut = 300
    assert "it broke off" in str(run(server).exception)
    server.cut = 0
    assert len(listed(server).types) == 4


def test_an_unknown_region_or_a_page_that_is_no_list_is_named(server):
    assert "has no region us-west-9; give one such as us-east-1" in str(
        run(server, "--region=us-west-9").exception
    )
    server.files = {
        path: text if path.endswith("json") else "<html>Log in</html>" for path, text in server.files.items()
    }
    assert "is not in the form of AWS's price list" in str(run(server).exception)


def test_the_manuals_way_to_real_prices_works(server, tmp_path):
    [shown] = [each for each in SHOWN if "--public" in each]
    (tmp_path / "ec2.json").write_text(run(server, *shown[1:]).stdout)
    planned = CliRunner().invoke(
        app, ["plan", str(EXAMPLES / "web.yaml"), f"--catalog={tmp_path / 'ec2.json'}"]
    )
    assert "USD per hour" in planned.stdout and "Prices are of 2026-07-01." in planned.stdout
