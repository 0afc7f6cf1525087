"""Small manifests of other projects' jobs."""

from tests.api.samples import container, manifest

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def template(cpu="1", name="main", meta=None, **spec):
    return {"metadata": meta or {}, "spec": {"containers": [container(name, cpu=cpu)], **spec}}


def _kind(kind, api, **usual):
    def build(name="j", meta=None, status=None, **spec):
        return manifest(kind, name, api, meta, spec=usual | spec, status=status)

    return build


def task(name, replicas, cpu="1", **more):
    return {"name": name, "replicas": replicas, "template": template(cpu), **more}


def replicated(name, parallelism=1, cpu="1", labels=None, pod=None, **more):
    spec = {"parallelism": parallelism, "template": pod or template(cpu, "node")}
    return {"name": name, "template": {"metadata": {"labels": labels or {}}, "spec": spec}, **more}


def replicas(count=None, cpu="1"):
    return {"replicas": count, "template": template(cpu)}


def workers(name="w", **more):
    return {"groupName": name, "template": template("2"), **more}


def after(name, status="Complete"):
    return [{"name": name, "status": status}]


def condition(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


RAY = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [workers(replicas=2)]}
volcano_job = _kind("Job", "batch.volcano.sh/v1alpha1", tasks=[task("ps", 1), task("worker", 2, "2")])
job_set = _kind("JobSet", "jobset.x-k8s.io/v1alpha2", replicatedJobs=[replicated("w", 3, replicas=2)])
leader_worker_set = _kind(
    "LeaderWorkerSet",
    "leaderworkerset.x-k8s.io/v1",
    leaderWorkerTemplate={"size": 3, "leaderTemplate": template(), "workerTemplate": template("2")},
)
pytorch_job = _kind(
    "PyTorchJob", "kubeflow.org/v1", pytorchReplicaSpecs={"Worker": replicas(2, "2"), "Master": replicas()}
)
mpi_job = _kind(
    "MPIJob", "kubeflow.org/v2beta1", mpiReplicaSpecs={"Launcher": replicas(), "Worker": replicas(2, "2")}
)
ray_cluster = _kind("RayCluster", "ray.io/v1", **RAY)
ray_job = _kind("RayJob", "ray.io/v1", rayClusterSpec=RAY)
ray_service = _kind("RayService", "ray.io/v1", rayClusterConfig=RAY)
spark = _kind(
    "SparkApplication", "sparkoperator.k8s.io/v1beta2", driver={}, executor={"instances": 2, "cores": 2}
)
train_job = _kind("TrainJob", "trainer.kubeflow.org/v1alpha1", runtimeRef={"name": "torch"})


def runtime(*jobs, kind="ClusterTrainingRuntime", meta=None, **policy):
    jobs = list(jobs or [replicated("node", labels={STEP: "trainer"})])
    spec = {"mlPolicy": {"numNodes": 2, **policy}, "template": {"spec": {"replicatedJobs": jobs}}}
    return manifest(kind, "torch", "trainer.kubeflow.org/v1alpha1", meta, spec=spec)


def queue(name, **spec):
    return manifest("Queue", name, "provisor.dev/v1alpha1", spec=spec)


def owned_by(job):
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": job["metadata"]["name"]}
    return {"ownerReferences": [owner | {"controller": True}]}
