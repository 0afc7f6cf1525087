"""The kinds of workload and job that `explain` takes, by the names that kubectl has for them."""

from provisor.api.entries import Kind
from provisor.api.files import workloads
from provisor.api.files.jobs import kinds as jobs
from provisor.api.wire import Document
from provisor.model.subjects import Subject

_JOB = ("batch", "Job")
_SHORT_NAMES: dict[Kind, tuple[str, ...]] = {
    ("apps", "Deployment"): ("deploy",),
    ("apps", "StatefulSet"): ("sts",),
    ("apps", "ReplicaSet"): ("rs",),
    _JOB: (),
    **{kind: each.short_names for kind, each in jobs.KINDS.items()},
}


def kinds_named(written: str) -> list[Kind]:
    """`job` stands for every kind of job, and `job.batch` for Kubernetes' own."""
    name, _, group = written.lower().partition(".")
    if name in ("job", "jobs") and not group:
        return [_JOB, *jobs.KINDS]
    return [
        kind
        for kind, short in _SHORT_NAMES.items()
        if name in (kind[1].lower(), f"{kind[1].lower()}s", *short)
        and group in ("", kind[0], *(f"{version}.{kind[0]}" for version in versions(kind)))
    ]


def versions(kind: Kind) -> tuple[str, ...]:
    """Best first."""
    if kind in jobs.RUNTIMES:
        return jobs.KINDS[jobs.TRAIN_JOB].versions
    return jobs.KINDS[kind].versions if kind in jobs.KINDS else ("v1",)


def read_subject(document: Document, find: jobs.Finder) -> Subject:
    if (document.group, document.kind) in jobs.KINDS:
        return jobs.ReadJob(document, find).subject()
    return workloads.Workload(document).subject()
