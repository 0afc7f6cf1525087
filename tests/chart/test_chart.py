"""What the chart renders agrees with the program that it installs."""

import base64
import json
from importlib.metadata import version

import pytest
import typer
import yaml

from provisor.api import crds, gate_webhook
from provisor.cli.run import run
from provisor.cloud import fake, parse_options
from provisor.cloud.ec2 import PLUGIN as EC2
from tests.chart.rendering import CHART, Refused, render

ON_EC2 = {"clusterName": "prod", "provider": {"name": "ec2", "ec2": {"region": "us-east-1"}}}
GATES = ("MutatingWebhookConfiguration", "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding")


@pytest.fixture(scope="module")
def default():
    return render("--include-crds")


def by_name(manifests):
    return {manifest["metadata"]["name"]: manifest["spec"] for manifest in manifests}


def unlabelled(manifest):
    return {**manifest, "metadata": {"name": manifest["metadata"]["name"]}}


def parsed(arguments):
    """The options as `provisor run` itself reads them."""
    app = typer.Typer()
    app.command()(run)
    assert arguments[0] == "run"
    command = typer.main.get_command(app)
    options, rest, _ = command.make_parser(typer.Context(command)).parse_args(arguments[1:])
    assert not rest
    return {param.opts[0]: options[param.name] for param in command.params if param.name in options}


def test_the_chart_has_this_version_and_its_crds(default):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == chart["version"] == version("provisor")
    rendered = by_name(default.all("CustomResourceDefinition"))
    assert rendered == by_name([*crds.manifests(), *fake.crds()]), "run `make generate`"


def test_a_real_cloud_gets_nothing_of_the_fake_one():
    assert "fake" not in json.dumps(render(**ON_EC2).objects)


def test_every_value_reaches_an_option_that_exists():
    chart = render(
        clusterName="prod: #1",
        provider={
            "name": "ec2",
            "ec2": {"region": "eu-west-1", "interruptionQueue": "notices", "isolatedVPC": True},
        },
        prices="name,usd_per_hour\r\nm5.large,0.05\r\n",
        limits={"machines": 0, "hourlyCost": 2500000},
        overcommit={"factor": 1.5, "resources": {"nvidia.com/gpu": 1}},
        batch={"idle": "500ms", "max": "1m"},
        gangGate={"exemptNamespaces": ["ci"]},
        paused=True,
        savingsPlans=["7:30%", "0.5:20%"],
        extraArgs=["--timeout=gang=5m"],
    )
    options = parsed(chart.arguments())
    provider_options = parse_options(options["--provider-option"])
    assert provider_options.keys() == {"interruption-queue", "isolated", "prices"} <= EC2.options.keys()
    expected = {
        "--provider": "ec2",
        "--cluster-name": "prod: #1",
        "--region": "eu-west-1",
        "--max-machines": "0",
        "--max-cost-per-hour": "2500000",
        "--overcommit-factor": ["1.5", "nvidia.com/gpu=1"],
        "--batch-idle": "500ms",
        "--batch-max": "1m",
        "--exempt-namespace": ["ci"],
        "--paused": True,
        "--savings-plan": ["7:30%", "0.5:20%"],
        "--timeout": ["gang=5m"],
    }
    assert {flag: options[flag] for flag in expected} == expected
    prices = chart.one("ConfigMap", "provisor-files")["binaryData"]["prices.csv"]
    assert base64.b64decode(prices) == b"name,usd_per_hour\r\nm5.large,0.05\r\n"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"limits": {"hourlycost": 5}}, "hourlycost"),
        ({"limits": {"hourlyCost": "$5"}}, "hourlyCost"),
        ({"mode": "Shadow"}, "mode"),
        ({"batch": {"idle": "soon"}}, "idle"),
        ({"provider": ON_EC2["provider"]}, "clusterName"),
        ({"gangGate": {"webhook": {"existingSecret": "mine"}}}, "caBundle"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(Refused, match=named):
        render(**values)


def test_the_webhook_and_the_policy_are_the_programs_own():
    name, exempt = "provisor-gang-gate", ["kube-system", "ci"]
    own = {"failurePolicy": "Fail", "existingSecret": "mine", "caBundle": "PEM"}
    chart = render(gangGate={"exemptNamespaces": ["ci"], "webhook": own})
    service = {"name": "provisor", "namespace": "ops", "path": gate_webhook.GATE_PATH, "port": 443}
    client_config = {"service": service, "caBundle": base64.b64encode(b"PEM").decode()}
    assert unlabelled(chart.one(GATES[0], name)) == gate_webhook.webhook_configuration(
        name, client_config, failure_policy="Fail", exempt=exempt
    )
    assert not chart.all("Secret")

    chart = render(gangGate={"exemptNamespaces": ["ci"], "method": "policy"})
    gates = [unlabelled(body) for kind in GATES for body in chart.all(kind)]
    assert gates == gate_webhook.policy_manifests(name, exempt)


@pytest.mark.parametrize(
    ("values", "flag", "dropped"),
    [
        ({"mode": "shadow"}, "--shadow", ("nodes", "patch")),
        ({"steering": False}, "--no-steering", ("pods", "patch")),
        ({"volcano": "observer"}, "--observe-volcano", ("podgroups/status.scheduling.volcano.sh", "patch")),
    ],
)
def test_a_mode_that_lifts_no_gate_adds_none_and_has_fewer_rights(default, values, flag, dropped):
    chart = render(**values)
    assert not any(map(chart.all, GATES))
    options = parsed(chart.arguments())
    assert flag in options and "--webhook-port" not in options
    assert dropped in default.rights() - chart.rights()


def test_the_operator_cannot_read_secrets_make_pods_or_change_its_rights(default):
    resources = {resource for resource, _ in default.rights()}
    assert not [each for each in resources if any(map(each.count, ("*", "secrets", "rbac", "admission")))]
    assert not {("pods", "create"), ("pods/binding", "create"), ("nodes", "create")} & default.rights()


def test_no_choice_of_affinity_lets_it_run_on_its_own_nodes(default):
    not_ours = {"key": "provisor.dev/provisioner", "operator": "DoesNotExist"}
    pool = {"key": "pool", "operator": "In", "values": ["system"]}
    field = {"key": "metadata.name", "operator": "In", "values": ["one"]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [{"matchExpressions": [pool]}, {"matchFields": [field]}]
    narrowed = render(affinity={"nodeAffinity": {required: {"nodeSelectorTerms": terms}}})
    assert default.pod()["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] == [
        {"matchExpressions": [not_ours]}
    ]
    assert narrowed.pod()["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"] == [
        {"matchExpressions": [pool, not_ours]},
        {"matchFields": [field], "matchExpressions": [not_ours]},
    ]


def test_the_lease_has_a_flow_of_its_own_unless_that_is_turned_off(default):
    spec = default.one("FlowSchema", "provisor-leader-election")["spec"]
    (rule,) = spec["rules"]
    assert rule["subjects"][0]["serviceAccount"] == {
        "name": default.pod()["serviceAccountName"],
        "namespace": "ops",
    }
    assert spec["priorityLevelConfiguration"] == {"name": "leader-election"}
    assert not render(flowSchema=False).all("FlowSchema")


def test_the_gates_policy_has_the_version_that_the_cluster_serves():
    stable = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"
    for flags, expected in (((), "v1beta1"), ((stable,), "v1")):
        chart = render(*flags, gangGate={"method": "policy"})
        versions = [each["apiVersion"] for kind in GATES for each in chart.all(kind)]
        assert versions == [f"admissionregistration.k8s.io/{expected}"] * 2
