"""`provisor explain` on a live cluster, with no flag, agrees with the operator."""

from provisor.api.catalogs import write_catalog
from provisor.kube import Kind
from provisor.model.catalog import Catalog
from tests.api.job_samples import pytorch_job, queue
from tests.api.samples import manifest
from tests.builders import TYPES
from tests.e2e.harness import deployment, pod, provisioner, wait_for
from tests.e2e.test_foreign import crd, record


def test_the_last_line_is_the_event_and_a_node_says_what_keeps_it(cluster):
    cluster.start_fake_cloud()
    cluster.start_operator("--max-machines=1", catalog=write_catalog(Catalog("test", TYPES)))
    cluster.apply(provisioner(), pod("kept", 1.5, annotations={"provisor.dev/do-not-disrupt": "true"}))
    [kept] = wait_for(cluster.running, "the first pod to run")
    wait_for(lambda: cluster.machines()[0]["status"]["phase"] == "Ready", "its Machine to be Ready")
    cluster.apply(pod("second", 3))
    [event] = wait_for(lambda: cluster.events("LimitReached"), "the second pod's event")

    lines = cluster.provisor("explain", "pod/second").stdout.splitlines()
    assert "  Provisioner general: 9 offerings" in lines
    assert lines[-1] == event["message"]
    assert "default/kept" in cluster.provisor("explain", f"node/{kept['spec']['nodeName']}").stdout
    missing = cluster.provisor("explain", "pod/secnd", check=False)
    assert missing.returncode == 2
    assert "default/second" in missing.stderr


def test_a_job_a_deployment_and_a_queue_are_read_from_the_cluster(cluster):
    def explain(subject):
        return cluster.provisor("explain", subject).stdout.splitlines()

    cluster.start_fake_cloud()
    cluster.start_operator(catalog=write_catalog(Catalog("test", TYPES)))
    # The test stands in for Kubeflow's controller, which makes the group and waits for its admission.
    group = {"minMember": 3, "minResources": {"cpu": "5"}, "queue": "ml"}
    cluster.apply(
        crd(Kind("kubeflow.org", "v1", "pytorchjobs", "PyTorchJob", True), record()),
        provisioner(),
        queue("ml", capability={"cpu": "4"}),
        pytorch_job("train"),
        pytorch_job("unattended"),
        manifest("PodGroup", "train", "provisor.dev/v1alpha1", spec=group),
        deployment("web", 2, cpu="500"),
    )
    [held] = wait_for(lambda: cluster.events("NeverFits"), "the group's event")
    refused, *_ = wait_for(lambda: cluster.events("NoFit"), "a replica's event")
    wait_for(lambda: len(cluster.pods()) == 2, "both replicas")

    job = explain("job/train")
    assert job[1:3] == ["  PyTorchJob of kubeflow.org/v1", "  pods: 3 wanted, 0 bound, 0 waiting"]
    assert job[-1] == held["message"]
    assert explain("pytorchjob/unattended")[0] == "pytorchjob/unattended: NoPods"
    web = explain("deployment/web")
    assert "  pods: 2 wanted, 0 bound, 2 waiting" in web
    assert web[-1] == refused["message"]
    assert f"  default/train waits (NeverFits): {held['message']}" in explain("queue/ml")
    assert cluster.provisor("explain", "job/absent", check=False).returncode == 2
