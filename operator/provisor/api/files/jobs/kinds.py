"""The table of the kinds of job, and the reading of one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from provisor.api.entries import Kind, name_of
from provisor.api.files.jobs import jobset, kubeflow, leader_worker_set, ray, spark, train_job, volcano
from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import Job, Manifest, pods_in, within_limit
from provisor.api.wire import Body, Document, Meta, convert, tidy
from provisor.model.cluster import Ref
from provisor.model.errors import InvalidInput
from provisor.model.pods import Owner
from provisor.model.reasons import Code, Reason
from provisor.model.subjects import DELETED, FINISHED, SUSPENDED, Subject
from provisor.model.values import FrozenMap

Finder = Callable[[Kind, str, str], Body | None]  # an object, by kind, namespace and name


@dataclass(frozen=True)
class JobKind:
    group: str
    versions: tuple[str, ...]  # to ask a cluster for, best first
    kind: str
    read: Callable[[Manifest], Job]
    short_names: tuple[str, ...] = ()


def _kubeflow(kind: str, field: str, *types: str, versions: tuple[str, ...] = ("v1",)) -> JobKind:
    return JobKind("kubeflow.org", versions, kind, partial(kubeflow.read_replicas, field, types))


_TRAINER = "trainer.kubeflow.org"
_TABLE = (
    JobKind("batch.volcano.sh", ("v1alpha1",), "Job", volcano.read_job, ("vcjob", "vj")),
    JobKind("jobset.x-k8s.io", ("v1alpha2",), "JobSet", jobset.read_job_set),
    JobKind(
        "leaderworkerset.x-k8s.io",
        ("v1",),
        "LeaderWorkerSet",
        leader_worker_set.read_leader_worker_set,
        ("lws",),
    ),
    _kubeflow("PyTorchJob", "pytorchReplicaSpecs", "Master", "Worker"),
    _kubeflow("MPIJob", "mpiReplicaSpecs", "Launcher", "Worker", versions=("v2beta1", "v1")),
    _kubeflow("TFJob", "tfReplicaSpecs", "Chief", "Master", "PS", "Worker", "Evaluator"),
    _kubeflow("XGBoostJob", "xgbReplicaSpecs", "Master", "Worker"),
    _kubeflow("PaddleJob", "paddleReplicaSpecs", "Master", "Worker"),
    _kubeflow("JAXJob", "jaxReplicaSpecs", "Worker"),
    JobKind("ray.io", ("v1",), "RayCluster", ray.read_cluster),
    JobKind("ray.io", ("v1",), "RayJob", ray.read_job),
    JobKind("ray.io", ("v1",), "RayService", ray.read_service),
    JobKind("sparkoperator.k8s.io", ("v1beta2",), "SparkApplication", spark.read_application, ("sparkapp",)),
    JobKind(_TRAINER, ("v1alpha1",), "TrainJob", train_job.read_train_job),
)
KINDS: dict[Kind, JobKind] = {(each.group, each.kind): each for each in _TABLE}
TRAIN_JOB, CLUSTER_RUNTIME = (_TRAINER, "TrainJob"), (_TRAINER, "ClusterTrainingRuntime")
RUNTIMES = (CLUSTER_RUNTIME, (_TRAINER, "TrainingRuntime"))


class ReadJob:
    """One object of these kinds. If it is wrong it has an `error`, and no pods."""

    def __init__(self, document: Document, find: Finder) -> None:
        self.document, self._find = document, find
        entry = name_of((document.group, document.kind), document.raw)
        self.ref = Ref(document.kind, entry.name, entry.namespace, entry.uid, document.api_version)
        self.title = "/".join(filter(None, (document.kind, entry.name and entry.namespace, entry.name)))
        self.meta, self.job = Meta(), Job([], [])
        self.unknown: list[InvalidInput] = []  # fields that may be misspelt
        self.error: InvalidInput | None = None
        self.created, self._deleted = 0.0, False
        try:
            self.job = self._read()
        except InvalidInput as error:
            self.error = self.placed(error)
        except RecursionError:
            self.error = self.placed(InvalidInput(cause="it is nested too deeply", fix="flatten it"))

    def placed(self, error: InvalidInput) -> InvalidInput:
        return error.within(file=self.document.file, obj=self.title)

    def _read(self) -> Job:
        document, ref = self.document, self.ref
        body = Field(tidy(document.body), unknown=self.unknown)
        metadata = body["metadata"].mapping()
        try:
            self.meta = convert(metadata, Meta)
        except InvalidInput as error:
            raise error.within(field="metadata") from None
        body["metadata"]["name"].required("give the object a name")
        self.created, self._deleted = self.meta.created, self.meta.deleted is not None

        def find(kind: str, name: str) -> Field:
            return Field(tidy(self._find((document.group, kind), ref.namespace, name)))

        manifest = Manifest(document.api_version, ref.kind, ref.namespace, ref.name, body, find)
        job = KINDS[document.group, document.kind].read(manifest)
        within_limit(body["spec"], sum(pods_in(each.roles) for each in job.gangs))
        return job

    @property
    def idle(self) -> Reason | None:
        """Why it stands for no pods."""
        if self.error:
            return Reason(Code.UNREADABLE, str(self.error))
        if self._deleted:
            return DELETED
        if self.job.finished:
            return FINISHED
        return SUSPENDED if self.job.suspended else None

    def subject(self, groups: tuple[str, ...] | None = None) -> Subject:
        """`groups` are the names of its PodGroups, if they are not those that its controller gives them."""
        job, owner = self.job, self.meta.controller
        return Subject(
            self.ref,
            0 if self.idle else sum(pods_in(each.roles) for each in job.gangs),
            tuple(FrozenMap(each) for each in job.selectors),
            tuple(each.stored_as for each in job.gangs if each.stored_as) if groups is None else groups,
            self.idle,
            Owner(owner.kind, owner.name) if owner else None,
            tuple(job.notes),
        )
