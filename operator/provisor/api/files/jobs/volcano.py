"""Volcano's Job, with the defaults that its webhook sets."""

from graphlib import CycleError, TopologicalSorter

from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import Gang, Job, Manifest, Role, at_most, claim_of, pods_in
from provisor.api.files.jobs.templates import merged_spec, pod_template, with_claims
from provisor.api.units import quoted
from provisor.api.volumes import Claim
from provisor.model.subjects import VOLCANO_JOB

_ENDED = ("Completing", "Completed", "Terminating", "Terminated", "Failed")


def read_job(job: Manifest) -> Job:
    spec, phase = job.spec, job.status["state"]["phase"].text()
    tasks = spec["tasks"].required("add a task with replicas and a template").by_name(unnamed="default")
    _check_dependencies(tasks)
    mounted, created = _volumes(job)
    own = {VOLCANO_JOB: job.name}
    roles = [_role(job, name, task, own, mounted) for name, task in tasks.items()]
    if not pods_in(roles):
        raise spec["tasks"].error("no task has replicas", "set replicas, whose default is 0")
    gang = Gang(
        job.name,
        roles,
        at_most(spec["minAvailable"], 0, pods_in(roles)) or sum(each.minimum for each in roles),
        stored_as=f"{job.name}-{job.body['metadata']['uid'].text()}",
        queue=spec["queue"].text(),
        priority_class=spec["priorityClassName"].text(),
        network_topology=spec["networkTopology"].mapping() or None,
    )
    notes = [
        f"{task[name].path} is not modelled"
        for task in tasks.values()
        for name in ("partitionPolicy", "topologyPolicy")
        if task[name].value not in (None, "", "none")
    ]
    notes += (
        f"{task.path} has no replicas, and so no pods" for task in tasks.values() if not task["replicas"]
    )
    return Job([gang], [own], phase in ("Aborting", "Aborted"), phase in _ENDED, created, notes)


def _role(job: Manifest, name: str, task: Field, own: dict[str, str], claims: list[str]) -> Role:
    template, replicas = pod_template(task["template"]), task["replicas"].count(0)
    if not template["spec"].get("priorityClassName"):
        template = merged_spec(template, {"priorityClassName": job.spec["priorityClassName"].text()})
    partitions = task["partitionPolicy"]
    least = partitions["minPartitions"].count(0) * partitions["partitionSize"].count(0)
    return Role(
        name,
        replicas,
        with_claims(template, claims),
        own | {"volcano.sh/task-spec": name},
        f"{job.name}-{name}",
        at_most(task["minAvailable"], least or replicas, replicas),
        {
            "volcano.sh/job-namespace": job.namespace,
            "volcano.sh/queue-name": job.spec["queue"].text("default"),
        },
        "volcano.sh/task-index",
    )


def _volumes(job: Manifest) -> tuple[list[str], dict[str, Claim]]:
    """The claims that every pod mounts, and those of them that the controller creates."""
    mounted, created = [], {}
    for index, volume in enumerate(job.spec["volumes"].items()):
        if not (name := volume["volumeClaimName"].text()):
            name = f"{job.name}-pvc-{index}"
            created[name] = claim_of(volume["volumeClaim"].required("add it, or a volumeClaimName"))
        mounted.append(name)
    return mounted, created


def _check_dependencies(tasks: dict[str, Field]) -> None:
    needs: dict[str, list[str]] = {name: [] for name in tasks}
    for name, task in tasks.items():
        for other in task["dependsOn"]["name"].items():
            if other.text() not in tasks:
                raise other.error(f"there is no task {quoted(other.text())}", f"use {', '.join(tasks)}")
            needs[name].append(other.text())
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise tasks[cycle[0]]["dependsOn"].error(
            f"the tasks wait for each other, {' > '.join(cycle)}", "remove one dependsOn"
        ) from None
