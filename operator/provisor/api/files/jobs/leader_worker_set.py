"""LeaderWorkerSet: each replica, a leader with its workers, is a gang."""

from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import VOLCANO_QUEUE, Gang, Job, Manifest, Role, claim_of, within_limit
from provisor.api.files.jobs.templates import appended, exclusive, pod_template
from provisor.api.wire import Body

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_INDEX, _KEY = f"{_PREFIX}worker-index", f"{_PREFIX}group-key"


def read_leader_worker_set(job: Manifest) -> Job:
    spec = job.spec
    group = spec["leaderWorkerTemplate"].required("add it, with a size and a workerTemplate")
    replicas, size = spec["replicas"].count(1), group["size"].count(1, least=1)
    within_limit(spec["replicas"], replicas * size)
    volumes = [_own_volume(each) for each in group["volumeClaimTemplates"].items()]
    worker = appended(pod_template(group["workerTemplate"]), "volumes", volumes)
    leader = worker
    if group["leaderTemplate"]:
        leader = appended(pod_template(group["leaderTemplate"]), "volumes", volumes)
    # The workers are then made only once the leader is Ready, so it must be able to start alone.
    alone = spec["startupPolicy"].choice("LeaderCreated", "LeaderReady") == "LeaderReady"
    own, topology = {f"{_PREFIX}name": job.name}, job.annotation(f"{_PREFIX}exclusive-topology")

    def gang(index: int) -> Gang:
        name, selector = f"{job.name}-{index}", own | {f"{_PREFIX}group-index": str(index)}
        first, rest = (exclusive(each, topology, _KEY, name) for each in (leader, worker))
        roles = [
            Role("leader", 1, first, selector | {_INDEX: "0"}, name, 1, {_KEY: name}),
            Role(
                "worker",
                size - 1,
                rest,
                selector,
                name,
                0,
                {_KEY: name},
                _INDEX,
                first_index=1,
                reserved=size - 1,
            ),
        ]
        return Gang(name, roles, 1 if alone else size, queue=job.annotation(VOLCANO_QUEUE))

    subgroups = f"{_PREFIX}subgroup-exclusive-topology"
    notes = [f"the annotation {subgroups} is not modelled"] if job.annotation(subgroups) else []
    return Job([gang(index) for index in range(replicas)], [own], notes=notes)


def _own_volume(template: Field) -> Body:
    """Each pod gets a claim of its own, as from an ephemeral volume."""
    claim_of(template["spec"])
    name = template["metadata"]["name"].required("name it").text()
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": template["spec"].mapping()}}}
