"""The conformance suite's hold on a management cluster."""

import threading
import time

from provisor.cloud import Options
from provisor.cloud.clusterapi import ClusterApi, manifests, names
from provisor.cloud.clusterapi.bodies import at, name_of
from provisor.cloud.conformance import Traits, launch_request
from provisor.kube import TooManyRequests, Unknown
from tests import builders
from tests.cloud.clusterapi import objects
from tests.cloud.clusterapi.objects import CLUSTER, NAMESPACE
from tests.e2e.clusterapi import stand_ins


class Wire:
    """A client whose calls can be turned away, or take effect and lose their answer."""

    def __init__(self, client):
        self._client, self._lock = client, threading.Lock()
        self.writes = 0
        self.before = self.after = lambda verb, *arguments: None
        self.shown = None  # the only Machines that listings show

    def __getattr__(self, verb):
        def call(*arguments, **options):
            with self._lock:
                self.writes += verb in ("create", "patch", "delete")
                self.before(verb, *arguments)
                answer = getattr(self._client, verb)(*arguments, **options)
                self.after(verb, *arguments)
            hides = verb == "list" and arguments[0] == names.MACHINE and self.shown is not None
            return [each for each in answer if name_of(each) in self.shown] if hides else answer

        return call


class ClusterApiRig:
    traits = Traits(no_notices=True, no_atomic_launch=True, late_provider_id=True, shortage_as_timeout=True)
    provisioner = builders.provisioner()

    def __init__(self, client):
        stand_ins.install(client)
        stand_ins.put(client, *objects.offered("small", 2, "1"), *objects.offered("large", 8, "3"))
        self.client, self.wire, self.skew = client, Wire(client), 0.0
        self.rack, self.controller = stand_ins.Rack(client), stand_ins.MachineController(client)

    def start(self, cluster=CLUSTER, namespace=NAMESPACE):
        options = Options(cluster, values={"namespace": namespace, "refresh-seconds": "0"}, client=self.wire)
        return ClusterApi(options, lambda: time.time() + self.skew)

    def running(self):
        """The controllers get their turn here, so that no test waits for a thread."""
        for controller in (self.controller, self.rack, self.controller):
            controller.step()
        return self.rack.running()

    def machines(self):
        return {name_of(each): each for each in self.client.list(names.MACHINE, NAMESPACE)}

    def edit(self, kind, name, **patch):
        stand_ins.edit(self.client, kind, name, **patch)
        self.skew += 1  # past the provider's last reading

    def add_foreign_instances(self):
        """One of a MachineSet with our name and labels, a copy under another name, and another cluster's."""
        request, offer = launch_request(self, 1), self.start().market().offers["small"]
        label = manifests.launch_label(request.id)
        owner = {"apiVersion": names.MACHINE.api_version, "kind": "MachineDeployment", "name": "small"}
        owner |= {"uid": offer.deployment.body["metadata"]["uid"], "controller": True}
        cases = {
            manifests.machine_name(CLUSTER, label, 0): ({"ownerReferences": [owner]}, {}),
            "copy-1": ({}, {}),
            manifests.machine_name(CLUSTER, label, 2): ({}, {"clusterName": "staging"}),
        }
        for name, (metadata, spec) in cases.items():
            body = manifests.machine(name, offer, request, "")
            del body["metadata"]["annotations"][names.UNFINISHED]
            stored = self.client.create(
                names.MACHINE, {"metadata": body["metadata"] | metadata, "spec": body["spec"] | spec}
            )
            for kind, part in manifests.parts(stored, offer, request):
                self.client.create(kind, part)
        return set(cases)

    def limit_stock(self, count):
        self.rack.stock = count

    def lose_replies(self, lost):
        def lose_the_last(verb, *_):
            unfinished = (
                at(each, "metadata.annotations").get(names.UNFINISHED) for each in self.machines().values()
            )
            if lost and verb == "patch" and not any(unfinished):
                raise Unknown("timed out")

        self.wire.after = lose_the_last

    def throttle(self, throttled):
        def refuse(*_):
            if throttled:
                raise TooManyRequests("too many requests", 429)

        self.wire.before = refuse

    def hide_new_instances(self, hidden):
        self.wire.shown = set(self.machines()) if hidden else None
