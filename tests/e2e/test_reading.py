"""What we expect of a template is what the real admission plugins and controllers make of it."""

from msgspec.structs import replace

from provisor.api.files import load
from tests.api.samples import container, manifest, save, workload
from tests.e2e.harness import wait_for

NAMESPACE = {"namespace": "reading"}
SPREAD = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
TEMPLATE = {
    "priorityClassName": "reading",
    "runtimeClassName": "reading",
    "hostNetwork": True,
    "initContainers": [container("sidecar", more={"restartPolicy": "Always"}), container("init", cpu="450m")],
    "containers": [container(limits={"memory": "1.5Gi"}), container("b", cpu=0.1, memory="1e8")],
    "topologySpreadConstraints": [SPREAD | {"labelSelector": {}, "matchLabelKeys": ["app"]}],
}
LIMITS = [{"type": "Container", "default": {"memory": "200Mi"}, "min": {"cpu": "50m"}}]
DEFAULTS = [
    manifest("Namespace", "reading"),
    manifest("LimitRange", meta=NAMESPACE, spec={"limits": LIMITS}),
    manifest("PriorityClass", "reading", "scheduling.k8s.io/v1", value=7),
    manifest(
        "RuntimeClass",
        "reading",
        "node.k8s.io/v1",
        handler="runc",
        overhead={"podFixed": {"cpu": "10m"}},
        scheduling={"nodeSelector": {"runtime": "yes"}},
    ),
]
WORKLOADS = [
    workload("DaemonSet", "agent", NAMESPACE, template=TEMPLATE),
    workload("Deployment", "web", NAMESPACE, template=TEMPLATE),
    workload("StatefulSet", "db", NAMESPACE, template=TEMPLATE),
]


def test_templates_read_as_the_pods_that_they_become(cluster, tmp_path):
    cluster.add_node("node", labels={"runtime": "yes"})
    cluster.apply(*DEFAULTS)
    cluster.apply(*WORKLOADS)
    wait_for(
        lambda: sum("nodeName" in each["spec"] for each in cluster.pods("reading")) == 3, "three bound pods"
    )
    kinds = "nodes,pods,daemonsets,deployments,replicasets,statefulsets"
    (tmp_path / "dump.yaml").write_text(cluster.kubectl("get", kinds, "-n", "reading", "-o", "yaml"))

    expected = load([save(tmp_path, *DEFAULTS, *WORKLOADS)]).snapshot
    agent, db, web = sorted(load([tmp_path / "dump.yaml"]).snapshot.pods, key=lambda pod: pod.name)
    assert set(agent.spec.tolerations) == set(expected.daemons[0].spec.tolerations)
    for real, ours in zip(
        (agent, db, web), (*expected.daemons, *sorted(expected.pods, key=str)), strict=True
    ):
        assert replace(real.spec, tolerations=()) == replace(ours.spec, tolerations=())
        assert real.tied_to_node or real.labels.keys() == ours.labels.keys()
