"""Install the chart, and run what it would run with the rights that it gives."""

import base64
import json
import re

import pytest
import yaml

from provisor.api.catalogs import write_catalog
from provisor.api.default_catalog import default_catalog
from provisor.kube import Client, Forbidden, Kind, kinds
from provisor.sandbox import keys
from provisor.sandbox.cluster import PROVISOR
from provisor.sandbox.processes import free_port
from tests.chart.rendering import CHART
from tests.e2e.harness import Operator, deployment, pod, provisioner, wait_for

SECRET = Kind("", "v1", "secrets", "Secret", True)
SERVICE = Kind("", "v1", "services", "Service", True)
EXAMPLES = CHART.parents[1] / "examples"
NAMESPACE = "ops"


class Release:
    """A helm release, and a stand-in for the kubelet that would start its containers."""

    def __init__(self, cluster):
        self._cluster, self._client = cluster, cluster.client
        self._port, self.webhook_port = free_port(), free_port()
        # Pod Security refuses the chart's pods here unless they are non-root and without privileges.
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self._client.create(kinds.NAMESPACE, {"metadata": {"name": NAMESPACE, "labels": labels}})
        self._refused = self._refusals()

    def helm(self, verb, *flags, **values):
        ports = {"probePort": self._port, "gangGate": {"webhook": {"port": self.webhook_port}}}
        text = json.dumps({**ports, "extraArgs": ["--bind-address=127.0.0.1"], **values})
        self._cluster.helm(verb, "provisor", CHART, "-n", NAMESPACE, "--values=-", *flags, input=text)

    def kubeconfig(self, account):
        sandbox, path = self._cluster.sandbox, self._cluster.dir / f"{account}.kubeconfig"
        token = self._cluster.kubectl("create", "token", account, "-n", NAMESPACE).strip()
        keys.write_kubeconfig(path, sandbox.server, sandbox.certificate, token, NAMESPACE)
        return path

    def start(self, name):
        spec = self._client.get(kinds.DEPLOYMENT, name, NAMESPACE)["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        assert container["command"] == ["provisor"] and container["securityContext"]["readOnlyRootFilesystem"]
        arguments = container["args"]
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            folder = self._mounted(volumes[mount["name"]])
            arguments = [each.replace(f"={mount['mountPath']}/", f"={folder}/") for each in arguments]
        env = {"KUBECONFIG": str(self.kubeconfig(spec["serviceAccountName"]))}
        return self._cluster.spawn(name, *PROVISOR, *arguments, env=env)

    def start_operator(self):
        operator = Operator(self._cluster, self.start("provisor"), self._port)
        operator.wait_ready()
        return operator

    def route_webhook(self):
        """Nothing routes a Service here. The API server still checks the chart's certificate and its name."""
        outside = {"type": "ExternalName", "externalName": "localhost", "clusterIP": None, "clusterIPs": None}
        outside |= {"ipFamilies": None, "ipFamilyPolicy": None}
        self._client.patch(SERVICE, "provisor", {"spec": outside}, NAMESPACE)
        port = {"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": self.webhook_port}
        self._client.patch(kinds.MUTATING_WEBHOOK_CONFIGURATION, "provisor-gang-gate", [port])
        wait_for(self._cluster.sandbox.gates_gangs, "the webhook to gate a group's pod")

    def refusals(self):
        """How many requests RBAC has refused since the start, by the API server's own count."""
        return self._refusals() - self._refused

    def _refusals(self):
        text = self._client.read("/metrics").decode()
        counts = re.findall(
            r'^authorization_attempts_total\{result="(?!allowed).*\} (\d+)', text, re.MULTILINE
        )
        return sum(map(int, counts))

    def _mounted(self, volume):
        folder = self._cluster.dir / volume["name"]
        folder.mkdir(exist_ok=True)
        files = {}
        if "secret" in volume:
            files = self._client.get(SECRET, volume["secret"]["secretName"], NAMESPACE)["data"]
            files = {each["path"]: files[each["key"]] for each in volume["secret"].get("items", ())} or files
        elif "configMap" in volume:
            files = self._client.get(kinds.CONFIG_MAP, volume["configMap"]["name"], NAMESPACE)["binaryData"]
        for name, content in files.items():
            (folder / name).write_bytes(base64.b64decode(content))
        return folder


@pytest.fixture
def release(cluster):
    return Release(cluster)


def names(bodies):
    return {body["metadata"]["name"] for body in bodies}


def test_the_charts_rights_suffice_from_install_to_uninstall(cluster, release):
    client = cluster.client
    release.helm("install")
    wait_for(lambda: len(cluster.pods(NAMESPACE)) == 3, "two replicas and the fake cloud to be admitted")
    certificate = client.get(SECRET, "provisor-webhook", NAMESPACE)["data"]

    second = cluster.run("helm", "install", "other", CHART, check=False)
    assert second.returncode and "ops/provisor is already active" in second.stderr

    catalog = json.dumps(write_catalog(default_catalog()))
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART.parents[1] / "crds")
    release.helm(
        "upgrade",
        catalog=catalog,
        batch={"idle": "200ms"},
        limits={"machines": 50},
        extraArgs=["--timeout=reservation=15s"],
    )
    assert client.get(SECRET, "provisor-webhook", NAMESPACE)["data"] == certificate

    release.start("provisor-fake-cloud")
    operator = release.start_operator()
    release.route_webhook()
    general, gpu = yaml.safe_load_all((EXAMPLES / "provisioners.yaml").read_text())
    del gpu["spec"]["limits"]
    cluster.apply(general, gpu, deployment("web", 12, cpu="2"), (EXAMPLES / "gang.yaml").read_text())
    wait_for(lambda: len(cluster.running()) == 16, "the service and the gang to run", timeout=120)
    assert not any(body["spec"].get("nodeName") for body in cluster.pods(NAMESPACE))

    before = cluster.cost()
    cluster.kubectl("delete", "-f", EXAMPLES / "gang.yaml")
    cluster.apply(deployment("web", 1, cpu="2"))
    wait_for(
        lambda: len(cluster.running()) == len(cluster.nodes()) == len(cluster.machines()) == 1,
        "one node and its Machine to be left",
        timeout=120,
    )
    assert cluster.cost() < before
    cluster.kubectl("delete", "provisioners.provisor.dev", "general", "--wait=false")
    wait_for(lambda: not cluster.machines() and not cluster.nodes(), "the last node to be drained")
    cluster.apply(provisioner("another"))
    wait_for(cluster.running, "the evicted pod's successor to run")
    assert operator.stop() == 0
    assert release.refusals() == 0

    machines, nodes = names(cluster.machines()), names(cluster.nodes())
    cluster.helm("uninstall", "provisor", "-n", NAMESPACE)
    wait_for(lambda: not cluster.pods(NAMESPACE), "the chart's pods to go")
    assert not client.list(kinds.MUTATING_WEBHOOK_CONFIGURATION)
    assert (names(cluster.machines()), names(cluster.nodes())) == (machines, nodes)
    assert not any(
        "deletionTimestamp" in body["metadata"] for body in (*cluster.machines(), *cluster.nodes())
    )


def test_a_shadow_decides_and_may_write_nothing_but_its_lease(cluster, release):
    release.helm("install", mode="shadow")
    cluster.apply(provisioner(), pod("waiting"))
    operator = release.start_operator()
    planned = re.compile(r"^provisor_shadow_planned_machines_total [1-9]", re.MULTILINE)
    wait_for(lambda: planned.search(operator.get("/metrics")), "the shadow to plan a machine")
    assert names(cluster.client.list(kinds.LEASE, NAMESPACE)) == {"provisor-shadow"}
    assert not cluster.machines() and not cluster.sandbox.gates_gangs()
    assert release.refusals() == 0

    kubeconfig = release.kubeconfig("provisor")
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    answer = cluster.kubectl(
        *("--kubeconfig", kubeconfig, "create", "--validate=false", "-o", "json", "-f", "-"),
        input=json.dumps({**review, "spec": {"namespace": NAMESPACE}}),
    )
    writes = [
        (rule["resources"], rule.get("resourceNames"))
        for rule in json.loads(answer)["status"]["resourceRules"]
        # Every account may ask what it is and may do, which stores nothing.
        if set(rule["verbs"]) - {"get", "list", "watch"}
        and not rule["resources"][0].startswith("selfsubject")
    ]
    assert writes == [(["leases"], ["provisor-shadow"])]

    shadow = Client.connect(kubeconfig)
    attempts = [
        lambda: shadow.create(kinds.MACHINE, {"metadata": {"name": "bought"}}),
        lambda: shadow.patch(kinds.POD, "waiting", {"metadata": {"labels": {"a": "b"}}}, "default"),
        lambda: shadow.evict("waiting", "default"),
        lambda: shadow.patch(kinds.PROVISIONER, "general", {"status": {}}, subresource="status"),
        lambda: shadow.create(kinds.EVENT, {"metadata": {"name": "told"}}),
        lambda: shadow.replace(kinds.LEASE, {"metadata": {"name": "provisor"}}),
    ]
    for attempt in attempts:
        with pytest.raises(Forbidden):
            attempt()
    shadow.close()
    assert release.refusals() == len(attempts)
