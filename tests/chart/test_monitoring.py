"""The dashboard and the alerts ask only for what the operator exports."""

import json
import re

import pytest

from provisor.controller import metrics
from tests.chart.rendering import CHART, render


@pytest.fixture(scope="module")
def chart():
    return render(**{part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboards")})


def alerts(chart):
    return [rule for group in chart.one("PrometheusRule")["spec"]["groups"] for rule in group["rules"]]


def queries(chart):
    dashboard = json.loads(chart.one("ConfigMap", "provisor-dashboard")["data"]["provisor.json"])
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [each["expr"] for each in (*targets, *alerts(chart))]


def test_every_query_names_only_metrics_that_exist(chart):
    for query in queries(chart):
        bare = re.sub(r"\bby \(.*?\)|\{.*?\}|\[.*?\]", "", query)
        named = set(re.findall(r"\b[a-z_]+\b(?!\s*\()", bare)) - {"and", "or"}
        assert named and named <= metrics.sample_names(), query


def test_every_alert_is_in_the_manual(chart):
    manual = (CHART.parents[1] / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"^\| `(Provisor\w+)`", manual, re.MULTILINE)) == {
        rule["alert"] for rule in alerts(chart)
    }


def test_the_service_monitor_finds_the_port_that_serves_metrics(chart):
    monitor, service = chart.one("ServiceMonitor")["spec"], chart.one("Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    target = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}
    number = {port["name"]: port["containerPort"] for port in chart.pod()["containers"][0]["ports"]}
    assert f"--probe-port={number[target[monitor['endpoints'][0]['port']]]}" in chart.arguments()
