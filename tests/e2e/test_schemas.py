"""The real API server accepts, keeps and refuses what the schemas say."""

import pytest

from provisor.api.machines import read_machine, write_machine
from provisor.api.provisioners import read_provisioner
from provisor.kube import Invalid, kinds
from tests.api.samples import STORED, WRONG_SPECS, manifest, provisioner

KINDS = {
    "Provisioner": kinds.PROVISIONER,
    "Machine": kinds.MACHINE,
    "PodGroup": kinds.POD_GROUP,
    "Queue": kinds.QUEUE,
}


def refuses(cluster, body):
    try:
        stored = cluster.client.create(kinds.PROVISIONER, body, dry_run=True)
    except Invalid:
        return True
    assert read_provisioner(stored).problem, "what the server lets through must show in the Ready condition"
    return False


def test_wrong_provisioners_are_refused_where_a_schema_can_tell(cluster):
    for spec, field, by_server in WRONG_SPECS:
        assert refuses(cluster, provisioner(**spec)) == by_server, field
    assert refuses(cluster, provisioner("n" * 64))


def test_provisioners_are_accepted_as_people_write_them(cluster):
    bare = manifest("Provisioner", api="provisor.dev/v1alpha1")
    numbers = provisioner(limits={"cpu": 0.5, "nodes": 3, "costPerHour": 1.5}, machineOverheadPerHour=0.02)
    for body in (bare, numbers):
        stored = read_provisioner(cluster.client.create(kinds.PROVISIONER, body, dry_run=True))
        assert not stored.problem
        assert stored.limits == read_provisioner(body).limits


def test_every_field_is_stored_and_kubectl_shows_the_columns(cluster):
    for body in STORED:
        kind, meta = KINDS[body["kind"]], body["metadata"]
        cluster.client.create(kind, body)
        stored = cluster.client.patch(
            kind, meta["name"], {"status": body["status"]}, meta.get("namespace"), subresource="status"
        )
        assert (stored["spec"], stored["status"]) == (body["spec"], body["status"])
    machine = read_machine(cluster.machines()[-1])
    written = cluster.client.patch(
        kinds.MACHINE, machine.name, {"status": write_machine(machine)["status"]}, subresource="status"
    )
    assert read_machine(written).status == machine.status
    with pytest.raises(Invalid, match="immutable"):
        cluster.client.patch(kinds.MACHINE, machine.name, {"spec": {"provisioner": "other"}})

    assert cluster.kubectl("get", "pvm", "gpu-x7k2mq4a").splitlines()[-1].split()[1:7] == [
        *("g5.12xlarge", "on-demand", "us-east-1a", "Draining", "ip-10-0-3-7.ec2.internal", "5.672")
    ]
    row = cluster.kubectl("get", "pvp", "gpu").splitlines()[-1]
    assert row.split()[:5] == ["gpu", "1", "48", "5.672", "150.5"]
    assert "machine.provisor.dev/gpu-x7k2mq4a" in cluster.kubectl("get", "provisor", "-o", "name")
