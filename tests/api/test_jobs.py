"""Other projects' jobs become the pods and gangs that their controllers would make."""

import copy
from collections import Counter

import pytest

from provisor.api.files import load
from provisor.model import keys
from provisor.model.resources import CPU, MEMORY
from tests.api.job_samples import (
    RAY,
    STEP,
    after,
    condition,
    job_set,
    leader_worker_set,
    mpi_job,
    owned_by,
    pytorch_job,
    queue,
    ray_cluster,
    ray_job,
    ray_service,
    replicas,
    replicated,
    runtime,
    spark,
    task,
    template,
    train_job,
    volcano_job,
    workers,
)
from tests.api.samples import catalog, container, manifest, pod, provisioner, save, workload

GPU, MIB = "nvidia.com/gpu", 2**20
VOLCANO_QUEUE = {"scheduling.volcano.sh/queue-name": "ml"}
CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def loaded(tmp_path):
    return lambda *items: load(
        [save(tmp_path, catalog(), provisioner(), runtime(), train_job("idle", suspend=True), *items)]
    )


@pytest.fixture
def read(loaded):
    def read(*items):
        result = loaded(*items)
        assert result.warnings == ()
        return result.snapshot

    return read


def cpus(snapshot):
    """How many pods ask for each number of CPUs."""
    return Counter(each.spec.requests[CPU] / 1000 for each in snapshot.pods)


@pytest.mark.parametrize(
    ("job", "pods", "minimum", "reserved"),
    [
        (volcano_job(), {1: 1, 2: 2}, 3, 5),
        (volcano_job(minAvailable=2), {1: 1, 2: 2}, 2, 3),
        (volcano_job(tasks=[task("a", 4, minAvailable=1), task("b", 1, "2")]), {1: 4, 2: 1}, 2, 3),
        (
            volcano_job(minAvailable=3, tasks=[task("a", 4, minAvailable=1), task("b", 1, "2")]),
            {1: 4, 2: 1},
            3,
            4,
        ),
        (
            volcano_job(tasks=[task("a", 6, partitionPolicy={"minPartitions": 2, "partitionSize": 2})]),
            {1: 6},
            4,
            4,
        ),
        (job_set(), {1: 6}, 6, 6),
        (
            job_set(replicatedJobs=[replicated("a"), replicated("b", 2, "2", dependsOn=after("a", "Ready"))]),
            {1: 1, 2: 2},
            3,
            5,
        ),
        (leader_worker_set(), {1: 1, 2: 2}, 3, 5),
        (leader_worker_set(startupPolicy="LeaderReady"), {1: 1, 2: 2}, 1, 5),
        (leader_worker_set(leaderWorkerTemplate={"size": 2, "workerTemplate": template("2")}), {2: 2}, 2, 4),
        (pytorch_job(), {1: 1, 2: 2}, 3, 5),
        (pytorch_job(runPolicy={"schedulingPolicy": {"minAvailable": 2}}), {1: 1, 2: 2}, 2, 3),
        (pytorch_job(runPolicy={"schedulingPolicy": {"minResources": {"cpu": 9}}}), {1: 1, 2: 2}, 3, 9),
        (pytorch_job(pytorchReplicaSpecs={"worker": replicas()}), {1: 1}, 1, 1),
        (mpi_job(), {1: 1, 2: 2}, 3, 5),
        (mpi_job(mpiReplicaSpecs={"Launcher": replicas(), "Worker": replicas(cpu="2")}), {1: 1}, 1, 1),
        (ray_cluster(), {1: 1, 2: 2}, 3, 5),
        (ray_service(), {1: 1, 2: 2}, 3, 5),
        (
            ray_cluster(workerGroupSpecs=[workers(replicas=9, maxReplicas=2, numOfHosts=2)]),
            {1: 1, 2: 4},
            5,
            9,
        ),
        (
            ray_cluster(workerGroupSpecs=[workers(minReplicas=1), workers("x", replicas=5, suspend=True)]),
            {1: 1, 2: 1},
            2,
            3,
        ),
        (
            ray_cluster(enableInTreeAutoscaling=True, workerGroupSpecs=[workers(replicas=3, minReplicas=1)]),
            {1.5: 1, 2: 3},
            2,
            3.5,
        ),
        (
            ray_cluster(
                enableInTreeAutoscaling=True, autoscalerOptions={"resources": {"limits": {"cpu": 2}}}
            ),
            {3: 1, 2: 2},
            1,
            3,
        ),
        (ray_job(), {1: 1, 2: 2, 0.5: 1}, 3, 5.5),
        (ray_job(submitterPodTemplate=template("3")), {1: 1, 2: 2, 3: 1}, 3, 8),
        (ray_job(submissionMode="HTTPMode"), {1: 1, 2: 2}, 3, 5),
        (ray_job(submissionMode="SidecarMode"), {1.5: 1, 2: 2}, 3, 5.5),
        (ray_job(rayClusterSpec=None, clusterSelector={"ray.io/cluster": "c"}), {0.5: 1}, 1, 0.5),
        (spark(), {1: 1, 2: 2}, 1, 5),
        (spark(mode="client"), {2: 2}, 1, 4),
        (spark(executor={"coreRequest": "500m", "cores": 4}), {1: 1, 0.5: 1}, 1, 1.5),
        (
            spark(executor={}, sparkConf={"spark.executor.instances": "3", "spark.executor.cores": "2"}),
            {1: 1, 2: 3},
            1,
            7,
        ),
        (
            spark(dynamicAllocation={"enabled": True, "minExecutors": 3, "maxExecutors": 9}),
            {1: 1, 2: 3},
            1,
            7,
        ),
        (train_job(), {1: 2}, 2, 2),
        (train_job(trainer={"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": 2}}}), {2: 3}, 3, 6),
    ],
)
def test_a_job_is_its_pods_and_one_gang(read, job, pods, minimum, reserved):
    snapshot = read(job)
    [group] = snapshot.groups
    assert cpus(snapshot) == pods
    assert (group.min_member, group.min_resources[CPU] / 1000, group.problem) == (minimum, reserved, "")
    assert {each.group for each in snapshot.pods} == {group.name}


def test_the_minimums_of_tasks_count_only_if_the_jobs_covers_them(read):
    assert read(volcano_job()).groups[0].min_roles == {"ps": 1, "worker": 2}
    assert read(volcano_job(minAvailable=2)).groups[0].min_roles == {}


def test_each_replica_of_a_leader_worker_set_is_a_gang_with_a_domain_of_its_own(read):
    exclusive = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": keys.ZONE}}
    pods = read(leader_worker_set(meta=exclusive, replicas=2)).pods
    assert Counter(each.group for each in pods) == {"j-0": 3, "j-1": 3}
    [near], [far] = pods[0].spec.affinity, pods[0].spec.anti_affinity
    assert near.key == far.key == keys.ZONE
    assert {each.group for each in pods if near.selector.matches(each.labels)} == {"j-0"}
    assert {each.group for each in pods if far.selector.matches(each.labels)} == {"j-1"}


def test_each_job_of_a_job_set_may_have_a_domain_of_its_own(read):
    pods = read(job_set(meta={"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}})).pods
    [near] = pods[0].spec.affinity
    assert [each.name for each in pods if near.selector.matches(each.labels)] == [
        "j-w-0-0",
        "j-w-0-1",
        "j-w-0-2",
    ]


def test_of_steps_that_follow_each_other_the_largest_is_planned(loaded):
    steps = [
        replicated("cache", cpu="500m"),
        replicated("fetch", cpu="3"),
        replicated("train", 4, dependsOn=after("fetch")),
        replicated("upload", cpu="2", dependsOn=after("train")),
    ]
    result = loaded(job_set(replicatedJobs=steps))
    assert cpus(result.snapshot) == {0.5: 1, 1: 4}
    assert "JobSet/default/j: only its largest step is planned, without fetch, upload" in result.notices


@pytest.mark.parametrize(
    ("spec", "driver", "executor"),
    [
        ({}, 1024 + 384, 1024 + 384),
        ({"executor": {"memory": "10g"}}, 1408, 10240 + 1024),
        ({"executor": {"memory": "10g"}, "type": "Python"}, 1024 + 409, 10240 + 4096),
        ({"executor": {"memory": "10G"}, "memoryOverheadFactor": "0.5"}, 1536, 15360),
        ({"driver": {"memory": "512m", "memoryOverhead": "100"}}, 612, 1408),
        ({"sparkConf": {"spark.driver.memory": "2g", "spark.executor.memoryOverhead": "1g"}}, 2432, 2048),
        ({"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "1g"}}, 1433, 2457),
        (
            {"sparkConf": {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}},
            1408,
            2432,
        ),
    ],
)
def test_spark_adds_its_overheads_to_the_heap(read, spec, driver, executor):
    sizes = {each.role: each.spec.requests[MEMORY] / MIB for each in read(spark(**spec)).pods}
    assert sizes == {"driver": driver, "executor": executor}


def test_a_spark_pod_is_its_template_with_the_applications_fields(read):
    executor = {
        "template": template("9", nodeSelector={"a": "1"}, tolerations=[{"key": "a"}]),
        "gpu": {"name": GPU, "quantity": 2},
        "tolerations": [{"key": "b"}],
        "nodeSelector": {"b": "2"},
        "sidecars": [container("logs", cpu="100m")],
    }
    driver, made = read(spark(executor=executor, nodeSelector={"c": "3"})).pods
    assert (made.spec.requests[CPU], made.spec.requests[GPU]) == (1100, 2)
    assert made.spec.node_selector == {"a": "1", "b": "2", "c": "3"}
    assert [each.key for each in made.spec.tolerations] == ["a", "b"]
    assert (driver.spec.node_selector, driver.spec.requests[GPU]) == ({"c": "3"}, 0)


ON_GPUS = {"nodeSelector": {"pool": "gpu"}}
_PATCH = {"name": "node", "template": {"spec": {"template": {"spec": ON_GPUS}}}}


@pytest.mark.parametrize(
    "patch",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **ON_GPUS}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": ON_GPUS}]},
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [_PATCH]}}}}]},
    ],
)
def test_a_train_job_patches_its_runtime_for_itself_alone(read, patch):
    pods = read(train_job(trainer={"resourcesPerNode": {"limits": {GPU: 4}}}, **patch), train_job("k")).pods
    shapes = Counter(
        (p.group, p.spec.requests[CPU], p.spec.requests[GPU], *p.spec.node_selector) for p in pods
    )
    assert shapes == {("j", 1000, 4, "pool"): 2, ("k", 1000, 0): 2}


def test_an_mpi_launcher_that_works_is_one_of_the_nodes(read):
    jobs = replicated("launcher", labels={STEP: "trainer"}), replicated("node")
    mpi = runtime(*jobs, kind="TrainingRuntime", numNodes=1, mpi={"runLauncherAsNode": True})
    job = train_job(
        runtimeRef={"name": "torch", "kind": "TrainingRuntime"},
        trainer={"numNodes": 4, "resourcesPerNode": {"requests": {"cpu": 2}}},
    )
    pods = read(mpi, job).pods
    assert Counter((each.role, each.spec.requests[CPU]) for each in pods) == {
        ("launcher", 2000): 1,
        ("node", 2000): 3,
    }


@pytest.mark.parametrize(
    "job",
    [
        volcano_job(queue="ml"),
        job_set(meta={"annotations": {"provisor.dev/queue": "ml"}}),
        leader_worker_set(meta={"annotations": VOLCANO_QUEUE}),
        pytorch_job(runPolicy={"schedulingPolicy": {"queue": "ml"}}),
        mpi_job(meta={"annotations": VOLCANO_QUEUE}),
        ray_job(meta={"labels": {"volcano.sh/queue-name": "ml"}}),
        spark(batchSchedulerOptions={"queue": "ml"}),
        train_job(annotations=VOLCANO_QUEUE),
    ],
    ids=lambda job: job["kind"],
)
def test_a_job_names_its_queue_which_is_assumed_only_if_the_input_has_none(loaded, job):
    alone = loaded(job)
    assert [each.queue for each in alone.snapshot.groups] == ["ml"]
    assert [each.name for each in alone.snapshot.queues] == ["ml"]
    assert any("its queue ml is taken to have no cap" in each for each in alone.notices)
    assert [each.name for each in loaded(job, queue("other")).snapshot.queues] == ["other"]


def test_a_volcano_jobs_priority_and_topology_reach_its_gang_and_pods(read):
    urgent = manifest("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=7)
    meta = {"annotations": {"provisor.dev/topology-key": keys.ZONE, "provisor.dev/uniform": "rack"}}
    snapshot = read(urgent, volcano_job(meta=meta, priorityClassName="urgent"))
    assert [(each.priority, each.topology_key) for each in snapshot.groups] == [(7, keys.ZONE)]
    assert snapshot.groups[0].uniform == ("rack",)
    assert {each.spec.priority for each in snapshot.pods} == {7}


def test_claims_that_a_controller_creates_exist(read):
    own = {
        "size": 2,
        "workerTemplate": template(),
        "volumeClaimTemplates": [{"metadata": {"name": "d"}, "spec": CLAIM}],
    }
    mounting = {"spec": {"containers": [container(more={"volumeMounts": [{"name": "d"}]})]}}
    pods = read(
        volcano_job("v", tasks=[task("a", 2)], volumes=[{"mountPath": "/d", "volumeClaim": CLAIM}]),
        leader_worker_set("l", leaderWorkerTemplate=own),
        job_set(
            "s",
            replicatedJobs=[replicated("w", pod=mounting), replicated("x")],
            volumeClaimPolicies=[{"templates": own["volumeClaimTemplates"]}],
        ),
    ).pods
    assert Counter(claim for each in pods for claim in each.claims) == {
        "v-pvc-0": 2,
        "l-0-0-d": 1,
        "l-0-1-d": 1,
        "d-s": 1,
    }
    assert not any(each.problem for each in pods)


@pytest.mark.parametrize(
    "job",
    [
        volcano_job(status={"state": {"phase": "Aborted"}}),
        volcano_job(status={"state": {"phase": "Completed"}}),
        job_set(suspend=True),
        job_set(status=condition("Completed")),
        leader_worker_set(replicas=0),
        leader_worker_set(meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        pytorch_job(runPolicy={"suspend": True}),
        mpi_job(status=condition("Succeeded")),
        ray_cluster(suspend=True),
        ray_job(suspend=True),
        ray_job(status={"jobDeploymentStatus": "Complete"}),
        spark(suspend=True),
        spark(status={"applicationState": {"state": "COMPLETED"}}),
        train_job(status=condition("Complete")),
    ],
)
def test_a_job_that_is_suspended_or_over_stands_for_nothing(read, job):
    snapshot = read(job)
    assert (snapshot.pods, snapshot.groups) == ((), ())


def test_a_dump_gets_only_the_pods_that_it_lacks_in_the_group_that_it_has(read):
    job = volcano_job(meta={"uid": "u"})
    group = manifest("PodGroup", "j-u", "scheduling.volcano.sh/v1beta1", spec={"minMember": 3})
    labels = {"volcano.sh/job-name": "j", "volcano.sh/task-spec": "worker"}
    meta = {"labels": labels, "annotations": {keys.GROUP_ANNOTATION: "j-u"}}
    for present in ([], [pod("j-worker-0", "2", meta)]):
        snapshot = read(job, group, *present)
        assert cpus(snapshot) == {1: 1, 2: 2}
        assert {each.group for each in snapshot.pods} == {each.name for each in snapshot.groups} == {"j-u"}


def test_what_a_job_has_made_is_not_counted_again(read):
    job, serving, training = ray_job(status={"rayClusterName": "j-x"}), leader_worker_set("l"), train_job("t")
    head = pod("j-x-head", meta={"labels": {"ray.io/cluster": "j-x", "ray.io/node-type": "head"}})
    of_leader = owned_by(pod("l-0")) | {"labels": {"leaderworkerset.sigs.k8s.io/name": "l"}}
    made = (
        ray_cluster("j-x", owned_by(job)),
        workload("Job", "j", owned_by(job)),
        workload("StatefulSet", "l", owned_by(serving)),
        workload("StatefulSet", "l-0", of_leader),
        job_set("t", owned_by(training)),
    )
    snapshot = read(job, serving, training, head, *made)
    assert cpus(snapshot) == cpus(read(job, serving, training))
    # The head has no group, so the pods that join it get none.
    assert {each.name for each in snapshot.groups} == {"l-0", "t"}


def test_a_template_that_names_a_group_keeps_it(read):
    named = template(meta={"labels": {"provisor.dev/pod-group": "mine"}})
    snapshot = read(job_set(replicatedJobs=[replicated("a", pod=named), replicated("b")]))
    assert ([each.group for each in snapshot.pods], snapshot.groups) == (["mine", ""], ())


def test_jobs_of_one_name_keep_their_pods_and_gangs_apart(read):
    snapshot = read(volcano_job(), pytorch_job(), mpi_job())
    assert sorted(Counter(each.group for each in snapshot.pods).values()) == [3, 3, 3]


@pytest.mark.parametrize(
    ("job", "field", "said"),
    [
        (volcano_job(tasks=None), "spec.tasks", "it is missing; add a task"),
        (volcano_job(minAvailable=4), "spec.minAvailable", "4 is more than the 3 replicas; lower it"),
        (volcano_job(tasks=[task("a", 1), task("a", 1)]), "spec.tasks[1].name", "is used twice"),
        (volcano_job(tasks=[task("a", "2")]), "spec.tasks[0].replicas", "is not a whole number"),
        (volcano_job(tasks=[task("a", 1, dependsOn={"name": ["a"]})]), "spec.tasks[0].dependsOn", "a > a"),
        (
            volcano_job(tasks=[task("a", 1, "lots")]),
            "spec.tasks[0].template.spec.containers[0].resources.requests.cpu",
            "not a quantity",
        ),
        (
            job_set(replicatedJobs=[replicated("a", dependsOn=after("b"))]),
            "spec.replicatedJobs[0].dependsOn[0].name",
            "name an earlier one",
        ),
        (
            job_set(replicatedJobs=[replicated("a", replicas=2**30)]),
            "spec.replicatedJobs[0].replicas",
            "the limit is 500,000",
        ),
        (
            leader_worker_set(leaderWorkerTemplate={"size": 2}),
            "spec.leaderWorkerTemplate.workerTemplate",
            "add a pod template",
        ),
        (
            pytorch_job(pytorchReplicaSpecs={"Boss": replicas()}),
            "spec.pytorchReplicaSpecs.Boss",
            "use Master, Worker",
        ),
        (mpi_job(mpiReplicaSpecs={"Worker": replicas()}), "spec.mpiReplicaSpecs.Launcher", "it is missing"),
        (
            ray_job(rayClusterSpec=RAY | {"headGroupSpec": None}),
            "spec.rayClusterSpec.headGroupSpec",
            "it is missing",
        ),
        (spark(driver={"memory": "4Gi"}), "spec.driver.memory", "write it like 512m or 4g"),
        (
            spark(driver={"tolerations": [{"key": "a", "effect": "No"}]}),
            "spec.driver.tolerations[0].effect",
            "use one of",
        ),
        (
            train_job(runtimeRef={"name": "jax"}),
            "spec.runtimeRef.name",
            "kubectl get clustertrainingruntime jax",
        ),
        (
            train_job(runtimeRef={"name": "torch", "kind": "TrainingRuntime"}),
            "spec.runtimeRef.name",
            "not found",
        ),
        (
            train_job(trainer={"resourcesPerNode": {"limits": {"cpu": "x"}}}),
            "spec.trainer.resourcesPerNode.limits.cpu",
            "not a quantity",
        ),
    ],
)
def test_a_job_that_is_wrong_is_named_and_holds_up_no_other(loaded, job, field, said):
    result = loaded(job, ray_cluster("good"))
    [warning] = result.warnings
    assert f"input.json: {job['kind']}/default/j: {field}: " in warning
    assert said in warning
    assert [each.group for each in result.snapshot.pods] == ["good"] * 3


def test_a_fault_in_a_runtime_is_blamed_on_it(loaded):
    [warning, _] = loaded(runtime(replicated("node", -1)), train_job()).warnings
    assert (
        "in ClusterTrainingRuntime torch, spec.template.spec.replicatedJobs[0].template.spec.parallelism"
        in warning
    )


def test_a_misspelt_field_is_noted(loaded):
    job = pytorch_job(pytorchReplicaSpecs={"Worker": {"replica": 8, "template": template(nodeSelecter={})}})
    count, selector = (each for each in loaded(job).notices if each.startswith("ignored"))
    assert count.endswith("Worker.replica: there is no such field; did you mean replicas?")
    assert selector.endswith("did you mean nodeSelector?")


def paths(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        yield (*path, key)
        yield from paths(each, (*path, key))


def with_value(job, path, value):
    job = part = copy.deepcopy(job)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return job


@pytest.mark.parametrize(
    "build",
    [volcano_job, job_set, leader_worker_set, pytorch_job, mpi_job, ray_job, spark, train_job],
    ids=lambda build: build()["kind"],
)
def test_no_value_in_any_field_of_a_job_stops_the_rest(loaded, build):
    broken = [
        with_value(build(f"j{index}-{number}"), path, value)
        for index, path in enumerate(paths(build()))
        for number, value in enumerate((None, -1, "x", [[]], {"x": [1]}, True))
        if path[0] not in ("apiVersion", "kind")
    ]
    result = loaded(*broken, pod("good"))
    assert "good" in {each.name for each in result.snapshot.pods}
    assert len(result.errors) > len(broken) / 3
    assert all(each.obj and each.field and each.cause and each.fix for each in result.errors)


def test_a_task_with_no_replicas_is_noted(loaded):
    notices = loaded(volcano_job(tasks=[task("a", 1), task("b", None)])).notices
    assert "Job/default/j: spec.tasks[1] has no replicas, and so no pods" in notices
