"""Drive a real control plane, the operator and the fake cloud from a test."""

import itertools
import os
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime

import yaml

from provisor.kube import KubeError, NotFound, Unknown, kinds
from provisor.sandbox.cluster import PROVISOR, listen_flags
from provisor.sandbox.processes import free_port

_serial = itertools.count(1)


def wait_for(condition, what="the condition", timeout=60):
    """Return the first true value of `condition`. An API server that is down counts as not yet."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        try:
            if value := condition():
                return value
        except (NotFound, Unknown) as error:
            value = error
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}; last saw {value!r}"
        time.sleep(pause)
        pause = min(1.5 * pause, 0.3)


def stays(condition, what="the condition", seconds=2):
    """Check that something goes on being true, which no single wait can show."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"expected {what} to hold for {seconds} s"
        time.sleep(0.2)


def pod(
    name,
    cpu="1",
    memory="128Mi",
    *,
    namespace="default",
    labels=None,
    annotations=None,
    requests=None,
    **spec,
):
    """A pod manifest. `requests` adds extended resources, and other keywords are fields of its spec."""
    resources = {
        "requests": {"cpu": str(cpu), "memory": memory, **(requests or {})},
        "limits": requests or {},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": labels or {},
            "annotations": annotations or {},
        },
        "spec": {"containers": [{"name": "main", "image": "app", "resources": resources}], **spec},
    }


def deployment(name, replicas, cpu="1", memory="128Mi", *, namespace="default", labels=None, **more):
    """A Deployment whose pods carry the label app=NAME. Other keywords are those of `pod`."""
    template = pod(name, cpu, memory, labels={"app": name, **(labels or {})}, **more)
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": metadata, "spec": template["spec"]},
        },
    }


def provisioner(name="general", **spec):
    return {
        "apiVersion": "provisor.dev/v1alpha1",
        "kind": "Provisioner",
        "metadata": {"name": name},
        "spec": spec,
    }


class Operator:
    """A running `provisor run`. It also has the methods of its Process: kill, stop, alive, log."""

    def __init__(self, cluster, process, port):
        self._cluster = cluster
        self._process = process
        self.port = port

    def __getattr__(self, name):
        return getattr(self._process, name)

    def wait_ready(self):
        self._cluster.sandbox.wait_for_operator(self._process, self.port)

    def restart(self):
        """SIGKILL it and start it again, without the wait for its Lease to expire if it was alone."""
        self.kill()
        self._cluster.free_abandoned_lease()
        self.start()
        self.wait_ready()

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
            return response.read().decode()


class Cluster:
    """One test's use of the sandbox. What it starts is ended by `close`."""

    def __init__(self, sandbox, directory):
        self.sandbox = sandbox
        self.client = sandbox.client
        self.kubeconfig = sandbox.folder.kubeconfig
        self.dir = directory
        self.env = {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": f"{sandbox.folder.tools}{os.pathsep}{os.environ['PATH']}",
            "KUBECACHEDIR": str(directory / "kubectl-cache"),
            **{f"HELM_{part}_HOME": str(directory / "helm") for part in ("CACHE", "CONFIG", "DATA")},
        }
        self._processes = []
        self._operators = []
        self._bare_nodes = []
        self._closed = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def close(self):
        self._closed.set()
        self._heartbeat.join()
        for process in self._processes:
            process.kill()

    def apply(self, *manifests):
        """Apply manifests, given as dicts or YAML text, and return the objects as stored."""
        bodies = [
            body
            for each in manifests
            for body in (yaml.safe_load_all(each) if isinstance(each, str) else [each])
        ]
        served = {}
        stored = []
        for body in filter(None, bodies):
            key = body["apiVersion"], body["kind"]
            if key not in served:
                # Its CRD may have been applied a moment ago.
                served[key] = wait_for(lambda body=body: self.client.kind_of(body), f"{key} to be served", 15)
            stored.append(self.client.apply(served[key], body))
        return stored

    def run(self, *argv, input=None, check=True, env=None, timeout=300):
        argv = list(map(str, argv))
        env = {**self.env, **(env or {})}
        done = subprocess.run(argv, input=input, env=env, capture_output=True, text=True, timeout=timeout)
        assert not check or done.returncode == 0, (
            f"{argv} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options).stdout

    def helm(self, *args, **options):
        return self.run("helm", *args, **options).stdout

    def provisor(self, *args, **options):
        return self.run(*PROVISOR, *args, **options)

    def pods(self, namespace="default", labels=None):
        return self.client.list(kinds.POD, namespace, labels=labels)

    def running(self, labels=None, namespace="default"):
        """The pods that run and are not being deleted."""
        pods = self.client.list(kinds.POD, namespace, labels=labels, fields="status.phase=Running")
        return [body for body in pods if "deletionTimestamp" not in body["metadata"]]

    def nodes(self):
        return self.client.list(kinds.NODE)

    def machines(self):
        return self.client.list(kinds.MACHINE)

    def events(self, reason=None):
        return self.client.list(kinds.EVENT, fields=reason and f"reason={reason}")

    def cost(self):
        return sum(each.get("status", {}).get("launched", {}).get("price", 0) for each in self.machines())

    def spawn(self, name, *argv, env=None):
        process = self.sandbox.spawn(f"{name}-{next(_serial)}", list(map(str, argv)), env)
        self._processes.append(process)
        return process

    def start_fake_cloud(self, *flags, env=None):
        return self.spawn("fake-cloud", *PROVISOR, "fake-cloud", *flags, env=env)

    def start_operator(self, *flags, catalog=None, provider="fake", env=None, wait=True, command=PROVISOR):
        """Start `provisor run`. `catalog` is a file, or a Catalog as a dict."""
        if isinstance(catalog, dict):
            content, catalog = catalog, self.dir / f"catalog-{next(_serial)}.yaml"
            catalog.write_text(yaml.safe_dump(content))
        port = free_port()
        flags = [*listen_flags(port), *([f"--catalog={catalog}"] if catalog else []), *flags]
        self.free_abandoned_lease()
        process = self.spawn("operator", *command, "run", f"--provider={provider}", *flags, env=env)
        operator = Operator(self, process, port)
        self._operators.append(operator)
        if wait:
            operator.wait_ready()
        return operator

    def free_abandoned_lease(self):
        if self._operators and not any(operator.alive() for operator in self._operators):
            for lease in self.client.list(kinds.LEASE, "default"):
                self.client.delete(kinds.LEASE, lease["metadata"]["name"], "default")

    def gate_gangs(self):
        self.sandbox.gate_gangs()

    def stop_api_server(self):
        self.sandbox.servers["kube-apiserver"].kill()

    def start_api_server(self):
        self.sandbox.servers["kube-apiserver"].start()
        self.sandbox.wait_for_api_server()

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def add_node(self, name, cpu="4", memory="16Gi", labels=None, taints=(), **resources):
        """A Ready Node that provisor did not make. Pods bind to it, but nothing runs them."""
        room = {
            key: str(value) for key, value in {"cpu": cpu, "memory": memory, "pods": 110, **resources}.items()
        }
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            "spec": {"taints": list(taints)},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.client.create(kinds.NODE, node)
        self._bare_nodes.append(name)
        # Admission adds a not-ready taint, which the controller manager would take a moment to lift.
        return self.client.patch(kinds.NODE, name, {"spec": {"taints": list(taints)}})

    def _beat(self):
        while not self._closed.wait(15):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            with suppress(KubeError):
                for name in {node["metadata"]["name"] for node in self.nodes()}.intersection(
                    self._bare_nodes
                ):
                    metadata = {"name": name, "namespace": "kube-node-lease"}
                    self.client.apply(kinds.LEASE, {"metadata": metadata, "spec": {"renewTime": now}})

    def diagnosis(self):
        """Titled texts for the report of a failed test."""
        sections = [(str(each.log_file), _last(each.log(), 60)) for each in self._processes]
        state = self.run("kubectl", "get", "provisor,nodes,pods", "-A", "-o", "wide", check=False, timeout=60)
        events = self.run("kubectl", "events", "-A", check=False, timeout=60)
        objects = "\n".join(state.stdout.splitlines()[:80])
        return [*sections, ("cluster", objects + state.stderr), ("events", _last(events.stdout, 30))]


def _last(text, count):
    return "\n".join(line[:400] for line in text.splitlines()[-count:])
