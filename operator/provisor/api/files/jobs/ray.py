"""KubeRay's RayCluster, and the RayJob and RayService that make one."""

from dataclasses import replace

from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import Gang, Job, Manifest, Role
from provisor.api.files.jobs.templates import appended, container_resources, pod_template

_CLUSTER, _TYPE, _GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
_AUTOSCALER = {"requests": {"cpu": "500m", "memory": "512Mi"}}
_WAIT_FOR_HEAD = {"name": "wait-gcs-ready", "resources": {"requests": {"cpu": "200m", "memory": "256Mi"}}}
_SUBMITTER = {"name": "ray-job-submitter", "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}


def read_cluster(job: Manifest) -> Job:
    return _cluster(job, job.spec, job.name)


def read_service(job: Manifest) -> Job:
    status = job.status
    name = status["activeServiceStatus"]["rayClusterName"].text(
        status["pendingServiceStatus"]["rayClusterName"].text(f"{job.name}-service")
    )
    cluster = _cluster(job, job.spec["rayClusterConfig"].required("describe the cluster"), name)
    gangs = [replace(each, stored_as=f"ray-{name}-pg") for each in cluster.gangs]
    return replace(cluster, gangs=gangs, suspended=cluster.suspended or job.spec["suspend"].flag())


def read_job(job: Manifest) -> Job:
    spec = job.spec
    mode = spec["submissionMode"].choice("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode")
    if spec["clusterSelector"].mapping():
        note = "it runs on the cluster that spec.clusterSelector names, and adds only its submitter"
        cluster = Job([Gang(job.name, [], 1)], [], notes=[note])
    else:
        described = spec["rayClusterSpec"].required("describe the cluster, or name one in clusterSelector")
        cluster = _cluster(job, described, job.status["rayClusterName"].text(f"{job.name}-job"))
    roles, selectors = list(cluster.gangs[0].roles), list(cluster.selectors)
    if mode == "SidecarMode" and roles:
        roles[0] = replace(roles[0], template=appended(roles[0].template, "containers", [_SUBMITTER]))
    if mode == "K8sJobMode":
        # It is made once the cluster is ready, and so is no part of the minimum.
        given, selector = spec["submitterPodTemplate"], {"job-name": job.name}
        template = pod_template(given) if given else {"spec": {"containers": [_SUBMITTER]}}
        roles.append(Role("submitter", 1, template, selector, f"{job.name}-submitter", reserved=1))
        selectors.append(selector)
    ended = job.status["jobDeploymentStatus"].text() in ("Complete", "Failed", "ValidationFailed")
    gang = replace(cluster.gangs[0], roles=roles)
    return Job([gang], selectors, spec["suspend"].flag(), ended, notes=cluster.notes)


def _cluster(job: Manifest, spec: Field, name: str) -> Job:
    own, scales = {_CLUSTER: name}, spec["enableInTreeAutoscaling"].flag()
    head = pod_template(spec["headGroupSpec"].required("add it, with a pod template")["template"])
    if scales:
        given = spec["autoscalerOptions"]["resources"]
        resources = container_resources(given) if given else _AUTOSCALER
        head = appended(head, "containers", [{"name": "autoscaler", "resources": resources}])
    roles = [Role("head", 1, head, own | {_TYPE: "head"}, f"{job.name}-head", 1, {_GROUP: "headgroup"})]
    for group_name, group in spec["workerGroupSpecs"].by_name("groupName").items():
        least, most = group["minReplicas"].count(0), group["maxReplicas"].count(2**31 - 1)
        if least > most:
            raise group["minReplicas"].error(f"{least} is more than maxReplicas", "lower it")
        hosts = 0 if group["suspend"].flag() else group["numOfHosts"].count(1)
        replicas = min(most, max(least, group["replicas"].count(0)))
        roles.append(
            Role(
                f"{group_name}-worker",
                replicas * hosts,
                appended(pod_template(group["template"]), "initContainers", [_WAIT_FOR_HEAD]),
                own | {_TYPE: "worker", _GROUP: group_name},
                f"{job.name}-{group_name}-worker",
                (least if scales else replicas) * hosts,
            )
        )
    network = job.label("volcano.sh/network-topology-mode")
    gang = Gang(
        job.name,
        roles,
        sum(each.minimum for each in roles),
        f"ray-{job.name}-pg",
        job.label("volcano.sh/queue-name"),
        job.label("ray.io/priority-class-name"),
        network_topology={"mode": network} if network else None,
    )
    notes = ["workers that Ray's autoscaler may add are not planned"] if scales else []
    return Job([gang], [own], spec["suspend"].flag(), notes=notes)
