"""Return a control plane to the state in which it started, in far less time than starting another."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from provisor.kube import Conflict, NotFound, kinds
from tests.e2e.harness import wait_for

# The control plane looks after these itself. events.k8s.io is a second view of core Events.
_UNTOUCHED = ("apiregistration.k8s.io", "flowcontrol.apiserver.k8s.io", "events.k8s.io")
# Owners go first, or they would replace their pods; containers go last, when they are empty.
_FIRST = ("deployments", "statefulsets", "daemonsets", "cronjobs", "jobs", "replicasets")
_LAST = ("events", "customresourcedefinitions", "namespaces")


class Baseline:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._client = sandbox.client
        self._original = {_key(kind, body) for kind in self._kinds() for body in self._client.list(kind)}
        self._crds = self._crd_versions()

    def restore(self):
        if not self._sandbox.servers["kube-apiserver"].alive():
            self._sandbox.servers["kube-apiserver"].start()
            self._sandbox.wait_for_api_server()
        wait_for(lambda: not self._sweep(), "the last test's objects to go")
        if self._crd_versions() != self._crds:
            self._sandbox.install_crds()
            self._crds = self._crd_versions()
        wait_for(lambda: not self._sandbox.gates_gangs(), "the last test's gang gate to lapse")

    def _crd_versions(self):
        return {
            (crd["metadata"]["uid"], crd["metadata"]["generation"]) for crd in self._client.list(kinds.CRD)
        }

    def _kinds(self):
        groups = [
            group
            for group in json.loads(self._client.read("/apis"))["groups"]
            if group["name"] not in _UNTOUCHED
        ]
        versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]
        found = {kind.name: kind for version in versions for kind in self._client.served(version, "delete")}
        return sorted(found.values(), key=_turn)

    def _sweep(self):
        """Delete what was added, and return whether there was anything that matters."""
        found = False
        with ThreadPoolExecutor(4) as pool:
            for kind in self._kinds():
                with suppress(NotFound):
                    added = [body for body in self._client.list(kind) if self._added(kind, body)]
                    list(pool.map(self._remove, [kind] * len(added), added))
                    found |= bool(added) and kind != kinds.EVENT
        return found

    def _added(self, kind, body):
        by_the_server = "apiserver.kubernetes.io/identity" in body["metadata"].get("labels", {})
        automatic = kind == kinds.SERVICE_ACCOUNT and body["metadata"]["name"] == "default"
        return _key(kind, body) not in self._original and not by_the_server and not automatic

    def _remove(self, kind, body):
        _, namespace, name = _key(kind, body)
        with suppress(NotFound, Conflict):
            if body["metadata"].get("finalizers") and kind != kinds.CRD:
                self._client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
            self._client.delete(kind, name, namespace, grace=0)
            if kind == kinds.NAMESPACE:
                # Its controller would wait five seconds before finding it empty.
                self._client.delete(kinds.SERVICE_ACCOUNT, "default", name)
                self._client.replace(
                    kind, {**self._client.get(kind, name), "spec": {}}, subresource="finalize"
                )


def _turn(kind):
    if kind.plural in _FIRST:
        return _FIRST.index(kind.plural) - len(_FIRST)
    return _LAST.index(kind.plural) + 1 if kind.plural in _LAST else 0


def _key(kind, body):
    return kind.name, body["metadata"].get("namespace"), body["metadata"]["name"]
