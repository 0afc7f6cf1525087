"""PyTorchJob, MPIJob and Kubeflow's other kinds that list replicas by type."""

from provisor.api.files.jobs.job import (
    VOLCANO_QUEUE,
    Gang,
    Job,
    Manifest,
    Role,
    at_most,
    pods_in,
    stated_resources,
)
from provisor.api.files.jobs.templates import pod_template
from provisor.api.units import quoted

_PREFIX = "training.kubeflow.org/"
_LEADERS = ("master", "launcher", "chief")


def read_replicas(field: str, types: tuple[str, ...], job: Manifest) -> Job:
    """`field` of its spec has the replicas, by these types."""
    spec, mpi = job.spec, job.kind == "MPIJob"
    operator = "mpi-operator" if job.api_version.endswith("/v2beta1") else f"{job.kind.lower()}-controller"
    own = {f"{_PREFIX}job-name": job.name, f"{_PREFIX}operator-name": operator}
    replicas = spec[field].required(f"add the replicas of {' or '.join(types)}")
    if mpi and "launcher" not in map(str.lower, replicas.mapping()):
        raise replicas["Launcher"].error("it is missing", "add it, with a pod template")
    roles = []
    for written, replica in replicas.entries().items():
        if (name := written.lower()) not in map(str.lower, types):
            raise replica.error(f"{quoted(written)} is no type of replica", f"use {', '.join(types)}")
        count = replica["replicas"].count(0 if mpi and name == "worker" else 1)
        by_type, by_role = {f"{_PREFIX}replica-type": name}, {f"{_PREFIX}job-role": name}
        roles.append(
            Role(
                name,
                count,
                pod_template(replica["template"]),
                own | (by_role if operator == "mpi-operator" else by_type),
                f"{job.name}-{name}",
                min(count, 1) if name in _LEADERS else 0,
                by_type,
                f"{_PREFIX}replica-index",
            )
        )
    roles.sort(key=lambda role: role.name not in _LEADERS)
    policy = spec["runPolicy"]["schedulingPolicy"]
    gang = Gang(
        job.name,
        roles,
        at_most(policy["minAvailable"], pods_in(roles), pods_in(roles)),
        job.name,
        policy["queue"].text(job.annotation(VOLCANO_QUEUE)),
        policy["priorityClass"].text(),
        stated_resources(policy["minResources"]),
    )
    return Job(
        [gang], [own], spec["runPolicy"]["suspend"].flag(), job.status.has_condition("Succeeded", "Failed")
    )
