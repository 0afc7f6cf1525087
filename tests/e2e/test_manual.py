"""The API server accepts every manifest that the manual shows, and its commands run on a cluster."""

from pathlib import Path

import yaml
from typer.testing import CliRunner

from provisor.cli.main import app
from tests.e2e import fleet
from tests.e2e.harness import deployment
from tests.manual import blocks
from tests.test_docs import SHOWN


def test_the_manifests_pass_strict_validation(cluster):
    documents = [each for _, text in blocks("yaml") for each in yaml.safe_load_all(text)]
    whole = [each for each in documents if each and "metadata" in each and each.get("kind") != "Catalog"]
    # The sandbox has no other project's CRDs.
    whole = [e for e in whole if "provisor.dev" in e["apiVersion"] or cluster.client.served(e["apiVersion"])]
    assert {"Provisioner", "PodGroup", "Queue"} <= {each["kind"] for each in whole}
    cluster.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "-f", "-", input=yaml.safe_dump_all(whole)
    )


def test_the_commands_that_read_a_cluster_or_a_dump_run(cluster, monkeypatch):
    cluster.apply(fleet.steady(), deployment("web", 3))
    fleet.settle(cluster, fleet.start(cluster)[1], 3)
    monkeypatch.chdir(cluster.dir)
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0 and result.stdout, (arguments, result.output)
        return result.stdout

    Path("dump.json").write_text(run("dump"))
    Path("ec2.yaml").write_text(yaml.safe_dump(fleet.CATALOG))
    Path("edited-provisioner.yaml").write_text(yaml.safe_dump(fleet.steady(labels={"a": "b"})))
    reading = [
        each for each in SHOWN if each[0] in ("cost", "status") or {"--cluster", "dump.json"} & {*each}
    ]
    assert len(reading) > 8
    for arguments in reading:
        if arguments[0] != "import" and "--watch" not in arguments:  # Those have stories of their own.
            run(*arguments)
