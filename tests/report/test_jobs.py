"""`plan` and `explain` on files with jobs, Deployments and queues."""

import json

import pytest
from typer.testing import CliRunner

from provisor.cli.main import app
from tests.api.job_samples import (
    job_set,
    leader_worker_set,
    owned_by,
    pytorch_job,
    queue,
    ray_job,
    runtime,
    spark,
    task,
    template,
    volcano_job,
)
from tests.api.samples import catalog, manifest, node, pod, provisioner, save, workload

CRON_JOB = manifest(
    "CronJob", "nightly", "batch/v1", spec={"jobTemplate": {"spec": {"template": template()}}}
)


@pytest.fixture
def run(tmp_path):
    def run(command, *items, status=0):
        path = save(tmp_path, catalog(2, 4), provisioner("general"), *items)
        result = CliRunner().invoke(app, [*command.split(), str(path)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def explain(run):
    return lambda subject, *items: run(f"explain {subject}", *items).stdout.splitlines()


def test_a_job_is_priced_whole_or_not_at_all(run):
    too_large = volcano_job("big", tasks=[task("a", 2), task("b", 1, "64")])
    result = json.loads(run("plan -o json", pytorch_job(), too_large).stdout)
    assert {each["pod"] for each in result["placements"]} == {
        f"default/j-{each}" for each in ("master-0", "worker-0", "worker-1")
    }
    assert len(result["unplaced"]) == 3
    assert result["costPerHour"] >= 5


@pytest.mark.parametrize(
    ("skipped", "fix"),
    [
        (CRON_JOB, "add the pods"),
        (manifest("Rollout", "web", "argoproj.io/v1alpha1", spec={"template": template()}), "add the pods"),
        (spark() | {"kind": "ScheduledSparkApplication"}, "add the pods"),
        (ray_job() | {"apiVersion": "v1"}, "RayJob of ray.io/v1"),
        (runtime(), "the input has no TrainJob"),
    ],
)
def test_pod_templates_that_are_skipped_get_a_warning(run, skipped, fix):
    result = run("plan", skipped)
    [warning] = [line for line in result.stderr.splitlines() if line.startswith("warning: ")]
    assert f"{skipped['kind']}/{skipped['metadata']['name']}" in warning
    assert fix in warning
    assert "No pod is pending" not in result.stdout
    assert "not in this plan" in result.stdout


def test_the_json_and_the_page_have_the_warning_and_other_kinds_get_none(run):
    assert "CronJob/nightly" in json.loads(run("plan -o json", CRON_JOB).stdout)["warnings"][0]
    assert "CronJob/nightly" in run("plan -o html", CRON_JOB).stdout
    harmless = run("plan", manifest("ConfigMap", data={"containers": "3"}))
    assert "warning" not in harmless.stderr
    assert "No pod is pending" in harmless.stdout


def test_a_wrong_job_fails_the_command_only_if_nothing_else_is_there(run):
    wrong = volcano_job(minAvailable=9)
    assert "3 pods on" in run("plan", wrong, pytorch_job("good")).stdout
    with pytest.raises(ValueError, match=r"Job/default/j: spec\.minAvailable"):
        run("plan", wrong)


def test_a_job_says_what_is_bought_for_it(explain):
    lines = explain("job/j", pytorch_job())
    assert lines[1:3] == ["  PyTorchJob of kubeflow.org/v1", "  pods: 3 wanted, 0 bound, 3 waiting"]
    assert "new machines for it, at" in lines[3]
    assert "  PodGroup j:" in lines


def test_a_job_that_its_queue_holds_has_its_groups_reason(explain):
    items = queue("ml", capability={"cpu": "6"}), volcano_job("a", queue="ml"), volcano_job("b", queue="ml")
    lines = explain("job/b", *items)
    assert lines[0] == "job/b: QueueFull"
    assert lines[-1] == explain("podgroup/b", *items)[-1]
    assert explain("vcjob/c", *items, volcano_job("c", queue="lm"))[0] == "vcjob/c: QueueMissing"


def test_a_pod_above_the_minimum_that_fits_nowhere_is_the_reason(explain):
    lines = explain(
        "job/j",
        spark(executor={"instances": 2, "cores": 64}, batchSchedulerOptions={"resources": {"cpu": 1}}),
    )
    assert lines[0] == "job/j: NoFit"
    assert "  Pod j-exec-0, one of 2 that have no place:" in lines
    assert any(line.startswith("  Provisioner general") for line in lines)


def test_of_several_gangs_the_one_that_is_held_is_shown(explain):
    serving = leader_worker_set(meta={"annotations": {"provisor.dev/queue": "ml"}}, replicas=2)
    lines = explain("lws/j", serving, queue("ml", capability={"cpu": "6"}))
    assert lines[0] == "lws/j: QueueFull"
    assert "  PodGroup j-1:" in lines


def test_a_deployment_has_the_reason_of_its_pods_alone(explain):
    items = workload("Deployment", replicas=2), workload("Deployment", "web-big", template={"cpu": "64"})
    assert explain("deployment/web", *items)[0] == "deployment/web: Planned"
    assert explain("deploy/web-big", *items)[-1] == explain("pod/web-big-0", *items)[-1]
    running = pod("web-1f-a", meta=owned_by(workload("ReplicaSet", "web-1f")), nodeName="node")
    assert explain("deployment/web", workload("Deployment"), node(), running)[0] == "deployment/web: Bound"


@pytest.mark.parametrize(
    ("job", "code"),
    [
        (workload("Job", "j", suspend=True), "Suspended"),
        (job_set(suspend=True), "Suspended"),
        (volcano_job(status={"state": {"phase": "Completed"}}), "Finished"),
        (volcano_job(tasks=[]), "Unreadable"),
        (leader_worker_set(replicas=0), "NoPods"),
    ],
)
def test_a_job_with_no_pods_says_why(explain, job, code):
    assert explain("job/j", job)[0] == f"job/j: {code}"


def test_a_name_that_several_jobs_have_needs_a_kind_unless_one_made_the_other(explain):
    with pytest.raises(ValueError, match=r"write job\.batch/j or job\.batch\.volcano\.sh/j"):
        explain("job/j", volcano_job(), workload("Job", "j"))
    assert "  pods: 1 wanted, 0 bound, 1 waiting" in explain(
        "job.batch/j", volcano_job(), workload("Job", "j")
    )
    assert (
        explain("job/j", ray_job(), workload("Job", "j", owned_by(ray_job())))[1] == "  RayJob of ray.io/v1"
    )
    with pytest.raises(ValueError, match="did you mean default/train"):
        explain("job/trian", pytorch_job("train"))


def test_a_queue_shows_its_caps_its_use_and_who_waits(explain):
    queues = queue("all", capability={"cpu": "7"}), queue("ml", parent="all", deserved={"cpu": "4"})
    group = manifest("PodGroup", "old", "provisor.dev/v1alpha1", spec={"queue": "ml"})
    running = pod("old", meta={"labels": {"provisor.dev/pod-group": "old"}}, nodeName="node")
    items = (
        *queues,
        node(),
        group,
        running,
        volcano_job("a", queue="ml"),
        volcano_job("b", queue="ml"),
        spark(),
    )
    lines = explain("queue/ml", *items)
    assert lines[:4] == ["queue/ml: Open", "  below all", "  capability of all: cpu 7", "  deserved: cpu 4"]
    assert "  bound pods hold: cpu 1" in lines
    assert "  groups: 1 running, 1 admitted, 1 waiting" in lines
    assert lines[-2].startswith("  default/b waits (QueueFull): ")
    assert lines[-1] == explain("queue/all", *items)[-1] == "it is open, and 1 group waits"


def test_a_queue_that_is_wrong_or_missing_says_so(explain):
    assert "cycle" in explain("queue/a", queue("a", parent="b"), queue("b", parent="a"))[-1]
    assert explain("queue/lm", queue("ml"), volcano_job(queue="lm"))[0] == "queue/lm: QueueMissing"
    with pytest.raises(ValueError, match="did you mean research"):
        explain("queue/reserch", queue("research"))


def test_a_queue_that_binds_a_namespace_counts_its_other_pods(explain):
    caps = {"capability": {"cpu": "2", "costPerHour": "9"}, "modelCapability": {"a100": 8}}
    bound = queue("ml", namespaces=["default"], preemption={"reclaim": True}, **caps)
    lines = explain("queue/ml", bound, node(cpu="2"), pod("old", "2", nodeName="node"), pod("new"))
    assert lines[2:4] == ["  capability: 9 per hour", "  modelCapability: a100 8"]
    assert {"  namespaces: default", "  bound pods hold: cpu 2"} <= set(lines)
    assert "  it reclaims its share from queues that borrow" in lines
    assert lines[-2].startswith("  pods of no group that wait: 1, such as default/new (QueueFull)")
