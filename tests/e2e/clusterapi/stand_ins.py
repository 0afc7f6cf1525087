"""Stand-ins for Cluster API's Machine controller and for an infrastructure provider.

A server is an instance of the fake cloud, so with `provisor fake-cloud` running it becomes a Node.
"""

import threading
import time
from contextlib import contextmanager, suppress

from provisor.api.units import read_resources
from provisor.cloud.clusterapi import names
from provisor.cloud.clusterapi.bodies import at, is_deleted, name_of
from provisor.cloud.clusterapi.holds import is_paused
from provisor.cloud.fake import FAKE_INSTANCE, Record
from provisor.cloud.fake.objects import ObjectStore
from provisor.kube import Conflict, NotFound, kinds
from provisor.model import keys
from provisor.model.labels import Taint
from tests.cloud.clusterapi import objects
from tests.cloud.clusterapi.objects import CONFIG, NAMESPACE, SERVER
from tests.e2e.harness import wait_for

KINDS = (
    names.MACHINE,
    SERVER,
    CONFIG,
    names.MACHINE_DEPLOYMENT,
    objects.SERVER_TEMPLATE,
    objects.CONFIG_TEMPLATE,
    objects.CONTROL_PLANE,
    names.CLUSTER,
)
UNINITIALIZED = f"node.{names.GROUP}/uninitialized"
SOLD_OUT = "no server of this size is free"


def crd(kind):
    """It takes any content, and its status is written with the rest."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": kind.name, "labels": {f"{names.GROUP}/{names.VERSION}": kind.version}},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"plural": kind.plural, "kind": kind.kind},
            "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
        },
    }


def install(client):
    """Make a management cluster with one Cluster, and nothing that an earlier test left in it."""
    if not all(map(client.serves, KINDS)):
        for kind in KINDS:
            client.apply(kinds.CRD, crd(kind))
        wait_for(lambda: all(map(client.serves, KINDS)), "Cluster API's kinds to be served")
    client.apply(kinds.NAMESPACE, {"metadata": {"name": NAMESPACE}})
    for kind in (*KINDS, FAKE_INSTANCE):
        for body in client.list(kind, NAMESPACE):
            with suppress(NotFound):
                if body["metadata"].get("finalizers"):
                    edit(client, kind, name_of(body), metadata={"finalizers": None})
                client.delete(kind, name_of(body), NAMESPACE)
    put(client, objects.cluster(), objects.control_plane(), objects.config_template())


def put(client, *bodies):
    for body in bodies:
        client.apply(next(each for each in KINDS if each.kind == body["kind"]), body)


def edit(client, kind, name, **patch):
    return client.patch(kind, name, patch, NAMESPACE)


def _by_name(client, kind):
    return {name_of(each): each for each in client.list(kind, NAMESPACE)}


def _condition(kind, holds, reason, message=""):
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }


class Rack:
    """The infrastructure provider. Like a real one, it answers a shortage only by not getting on."""

    def __init__(self, client, workload=None):
        self._client, self._store = client, ObjectStore(workload or client)
        self.stock = None  # how many more may start
        self.started = []
        self.slow_to_end = set()

    def running(self):
        return {record.id for record in self._store.all()}

    def step(self):
        machines = _by_name(self._client, names.MACHINE)
        for name, server in _by_name(self._client, SERVER).items():
            machine = machines.get(name)
            with suppress(NotFound, Conflict):
                if is_deleted(server) and name not in self.slow_to_end:
                    self._store.remove(name)
                    edit(self._client, SERVER, name, metadata={"finalizers": None})
                elif at(machine, "spec.bootstrap.dataSecretName") and not (
                    at(server, "spec.providerID") or is_deleted(machine)
                ):
                    self._provision(server, machine)

    def taints_of(self, machine):
        config = self._client.find(CONFIG, name_of(machine), NAMESPACE)
        if config is None:
            return []
        listed = at(config, "spec.joinConfiguration.nodeRegistration.taints") or []
        return [*listed, {"key": UNINITIALIZED, "effect": "NoSchedule"}]

    def _provision(self, server, machine):
        name, now = name_of(server), time.time()
        if self.stock == 0:
            edit(
                self._client,
                SERVER,
                name,
                status={"conditions": [_condition("Ready", False, "SoldOut", SOLD_OUT)]},
            )
            return
        edit(self._client, SERVER, name, metadata={"finalizers": ["rack.example.com/server"]})
        size = dict(read_resources({"pods": 110, **server["spec"]}))
        taints = tuple(Taint(e["key"], e.get("value", ""), e["effect"]) for e in self.taints_of(machine))
        zone = machine["spec"].get("failureDomain", "none")
        # As a cloud controller does, it gives the Node an instance type of its own.
        labels = {keys.INSTANCE_TYPE: f"rack-{size['cpu']}", keys.OS: "linux"}
        record = Record(
            name, "", "", "", zone, "", 0, now, now, labels, size, size, taints=taints, ready_at=now
        )
        self._store.add([record])
        self.started.append(name)
        self.stock = self.stock and self.stock - 1
        status = {"initialization": {"provisioned": True}, "conditions": [_condition("Ready", True, "Ready")]}
        edit(self._client, SERVER, name, spec={"providerID": record.provider_id}, status=status)


class MachineController:
    """What Cluster API and the kubeadm bootstrap provider do for a Machine that has no MachineSet."""

    def __init__(self, client, workload=None):
        self._client, self._workload = client, workload or client

    def step(self):
        paused = {name for name, each in _by_name(self._client, names.CLUSTER).items() if is_paused(each)}
        servers, configs = _by_name(self._client, SERVER), _by_name(self._client, CONFIG)
        nodes = {at(each, "spec.providerID"): each for each in self._workload.list(kinds.NODE)}
        for name, machine in _by_name(self._client, names.MACHINE).items():
            node = nodes.get(at(machine, "spec.providerID") or "")
            with suppress(NotFound, Conflict):
                if not machine["metadata"].get("finalizers"):
                    edit(
                        self._client, names.MACHINE, name, metadata={"finalizers": [f"machine.{names.GROUP}"]}
                    )
                if machine["spec"]["clusterName"] in paused:
                    continue
                if is_deleted(machine):
                    self._delete(name, servers.get(name), node)
                else:
                    self._advance(machine, servers.get(name), configs.get(name), node)

    def _advance(self, machine, server, config, node):
        name, spec = name_of(machine), {}
        if config and not at(machine, "spec.bootstrap.dataSecretName"):
            spec["bootstrap"] = {"dataSecretName": name}
        if provider_id := at(server, "spec.providerID"):
            spec["providerID"] = provider_id
        (ready,) = at(server, "status.conditions") or [_condition("Ready", False, "NotReady")]
        status = {"conditions": [ready | {"type": "InfrastructureReady"}]}
        if node:
            status["nodeRef"] = {"name": name_of(node)}
            taints = node["spec"].get("taints", [])
            if (kept := [each for each in taints if each["key"] != UNINITIALIZED]) != taints:
                seen = {"resourceVersion": node["metadata"]["resourceVersion"]}
                self._workload.patch(kinds.NODE, name_of(node), {"metadata": seen, "spec": {"taints": kept}})
        if status != machine.get("status") or not spec.items() <= machine["spec"].items():
            edit(self._client, names.MACHINE, name, spec=spec, status=status)

    def _delete(self, name, server, node):
        if server:
            deleting = _condition("Deleting", True, "WaitingForInfrastructureDeletion")
            edit(self._client, names.MACHINE, name, status={"conditions": [deleting]})
            self._client.delete(SERVER, name, NAMESPACE)
            return
        self._client.delete(CONFIG, name, NAMESPACE)
        if node:
            self._workload.delete(kinds.NODE, name_of(node))
        edit(self._client, names.MACHINE, name, metadata={"finalizers": None})


@contextmanager
def stepping(*controllers):
    """Run them on a thread."""
    stopped, errors = threading.Event(), []

    def run():
        try:
            while not stopped.wait(0.2):
                for each in controllers:
                    each.step()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        if errors:
            raise errors[0]


def left_behind(client):
    return [(kind.kind, name) for kind in (names.MACHINE, SERVER, CONFIG) for name in _by_name(client, kind)]
