"""Kubeflow's TrainJob: the JobSet of its runtime, with the job's own sizes and patches."""

from dataclasses import replace

from provisor.api.files.jobs import jobset
from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import Job, Manifest
from provisor.api.files.jobs.templates import container_resources, merged, partial_template
from provisor.api.units import quoted
from provisor.api.wire import Body
from provisor.model.errors import InvalidInput

_STEP, _NODE = "trainer.kubeflow.org/trainjob-ancestor-step", "node"


def read_train_job(job: Manifest) -> Job:
    spec = job.spec
    reference = spec["runtimeRef"]
    name = reference["name"].required("name a ClusterTrainingRuntime or a TrainingRuntime").text()
    kind = reference["kind"].choice("ClusterTrainingRuntime", "TrainingRuntime")
    if not (runtime := job.find(kind, name)):
        fix = f"add it; a cluster's comes from kubectl get {kind.lower()} {name} -o yaml"
        raise reference["name"].error(f"{kind} {quoted(name)} is not found", fix)
    nodes = spec["trainer"]["numNodes"].count(0, least=1)
    resources = container_resources(spec["trainer"]["resourcesPerNode"])
    try:
        template = runtime["spec"]["template"]
        jobset.read_spec(job, template["spec"], {})
        annotations = template["metadata"]["annotations"].texts()
        sized = merged(template["spec"].value, {"replicatedJobs": _sizes(runtime["spec"], nodes, resources)})
        network = runtime["spec"]["podGroupPolicy"]["volcano"]["networkTopology"].mapping() or None
    except InvalidInput as error:
        raise reference.error(f"in {kind} {name}, {error.field}: {error.cause}", error.fix) from None
    names = [each["name"] for each in sized["replicatedJobs"]]
    for target, patch in _pod_patches(spec):
        if target.text() not in names:
            raise target.error(f"the runtime has no Job {quoted(target.text())}", f"use {', '.join(names)}")
        sized = merged(sized, {"replicatedJobs": [_job_patch(target.text(), {"template": patch})]})
    annotations |= spec["annotations"].texts()
    for each in spec["runtimePatches"].items():
        annotations |= each["trainingRuntimeSpec"]["template"]["metadata"]["annotations"].texts()
    made = jobset.read_spec(job, Field(sized, template["spec"].path), annotations)
    return replace(
        made,
        gangs=[replace(each, stored_as=job.name, network_topology=network) for each in made.gangs],
        suspended=spec["suspend"].flag(),
        finished=job.status.has_condition("Complete", "Failed"),
    )


def _job_patch(name: str, spec: Body) -> Body:
    return {"name": name, "template": {"spec": spec}}


def _sizes(runtime: Field, nodes: int, resources: Body) -> list[Body]:
    """A patch for each replicated Job. `nodes` is 0 where the job leaves it to the runtime."""
    policy, patches = runtime["mlPolicy"], []
    mpi, launcher_works = bool(policy["mpi"]), policy["mpi"]["runLauncherAsNode"].flag()
    for name, part in runtime["template"]["spec"]["replicatedJobs"].by_name().items():
        spec = part["template"]["spec"]
        trains = part["template"]["metadata"]["labels"][_STEP].text() == "trainer"
        count = policy["numNodes"].count(1) if trains and policy else spec["parallelism"].count(1)
        if nodes and (name == _NODE if mpi else trains):
            count = max(1, nodes - launcher_works)
        patch: Body = {"parallelism": count, "completions": count}
        has_node = any(
            each["name"].text() == _NODE for each in spec["template"]["spec"]["containers"].items()
        )
        if has_node and (trains or (launcher_works and name == _NODE)):
            patch["template"] = {"spec": {"containers": [{"name": _NODE, "resources": resources}]}}
        patches.append(_job_patch(name, patch) | ({"replicas": 1} if trains else {}))
    return patches


def _pod_patches(spec: Field) -> list[tuple[Field, Body]]:
    """The name of a replicated Job and a patch of its pod template, in each form that releases have had."""
    patches = []
    for each in spec["podSpecOverrides"].items():
        fields = {name: value for name, value in each.mapping().items() if name != "targetJobs"}
        patch = partial_template(each.holding({"spec": fields}))
        patches += [(target["name"], patch) for target in each["targetJobs"].items()]
    for each in spec["podTemplateOverrides"].items():
        patches += [(target["name"], partial_template(each)) for target in each["targetJobs"].items()]
    for each in spec["runtimePatches"].items():
        for part in each["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items():
            patches.append((part["name"], partial_template(part["template"]["spec"]["template"])))
    return patches
