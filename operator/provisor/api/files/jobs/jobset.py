"""JobSet: its Jobs that run at the same time are one gang."""

from collections.abc import Mapping

from provisor.api.defaults import Defaults
from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import (
    VOLCANO_QUEUE,
    Gang,
    Job,
    Manifest,
    Role,
    claim_of,
    pods_in,
    within_limit,
)
from provisor.api.files.jobs.templates import exclusive, merged, pod_template, with_claims
from provisor.api.pods import Template, template_pod
from provisor.api.units import quoted
from provisor.api.wire import convert
from provisor.model.resources import CPU, MEMORY, Resources, is_extended

_PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
_EXCLUSIVE, _BY_SELECTOR = f"{_ALPHA}exclusive-topology", f"{_ALPHA}node-selector"
_TOLERATION = {"key": f"{_ALPHA}no-schedule", "operator": "Exists", "effect": "NoSchedule"}


def read_job_set(job: Manifest) -> Job:
    return read_spec(job, job.spec, job.body["metadata"]["annotations"].texts())


def read_spec(job: Manifest, spec: Field, annotations: Mapping[str, str]) -> Job:
    """`spec` and `annotations` are those of the JobSet, which may be one that `job` is made into."""
    parts = spec["replicatedJobs"].required("add a Job template").by_name()
    claims = {
        name: claim_of(each["spec"])
        for policy in spec["volumeClaimPolicies"].items()
        for each in policy["templates"].items()
        if (name := each["metadata"]["name"].required("name it").text())
    }
    roles = {name: _roles(job, name, part, annotations, list(claims)) for name, part in parts.items()}
    peak = max(reversed(_steps(parts)), key=lambda names: _size([roles[name] for name in names]))
    running = [role for name in peak for role in roles[name]]
    others = ", ".join(name for name in parts if name not in peak)
    return Job(
        [Gang(job.name, running, pods_in(running), queue=annotations.get(VOLCANO_QUEUE, ""))],
        [{f"{_PREFIX}jobset-name": job.name}],
        spec["suspend"].flag(),
        job.status.has_condition("Completed", "Failed"),
        {f"{name}-{job.name}": claim for name, claim in claims.items()},
        [f"only its largest step is planned, without {others}"] if others else [],
    )


def _roles(
    job: Manifest, name: str, part: Field, annotations: Mapping[str, str], claims: list[str]
) -> list[Role]:
    """One for each Job."""
    spec = part["template"].required("add a Job template")["spec"]
    template, parallelism = pod_template(spec["template"]), spec["parallelism"].count(1)
    count, replicas = min(parallelism, spec["completions"].count(parallelism)), part["replicas"].count(1)
    within_limit(part["replicas"], replicas * count)
    mounts = {
        mount["name"].text()
        for kind in ("containers", "initContainers")
        for container in spec["template"]["spec"][kind].items()
        for mount in container["volumeMounts"].items()
    }
    template = with_claims(template, [f"{each}-{job.name}" for each in claims if each in mounts])
    annotations = {**annotations, **part["template"]["metadata"]["annotations"].texts()}
    roles = []
    for index in range(replicas if count else 0):
        child = f"{job.name}-{name}-{index}"
        key, topology = f"{job.namespace}_{child}", annotations.get(_EXCLUSIVE, "")
        if topology and _BY_SELECTOR in annotations:
            tolerations = [*template["spec"].get("tolerations", ()), _TOLERATION]
            patch = {"nodeSelector": {f"{_ALPHA}namespaced-job": key}, "tolerations": tolerations}
            placed = merged(template, {"spec": patch})
        else:
            placed = exclusive(template, topology, f"{_PREFIX}job-key", key)
        selector = {"jobset-name": job.name, "replicatedjob-name": name, "job-index": str(index)}
        roles.append(
            Role(
                name,
                count,
                placed,
                {_PREFIX + label: value for label, value in selector.items()},
                child,
                labels={f"{_PREFIX}job-key": key, "job-name": child, "batch.kubernetes.io/job-name": child},
                index_label="batch.kubernetes.io/job-completion-index",
            )
        )
    return roles


def _steps(parts: dict[str, Field]) -> list[list[str]]:
    """The replicated Jobs that may run together, before and after each wait for one to complete."""
    begins: dict[str, int] = {}
    ends: dict[str, int] = {}
    for name, part in parts.items():
        after, begin = [], 0
        for dependency in part["dependsOn"].items():
            if (other := dependency["name"].text()) not in begins:
                raise dependency["name"].error(
                    f"no replicated Job before this one is named {quoted(other)}", "name an earlier one"
                )
            completes = dependency["status"].choice("Ready", "Complete") == "Complete"
            begin = max(begin, begins[other] + completes)
            after += [other] * completes
        begins[name] = begin
        ends |= {other: min(begin, ends.get(other, begin)) for other in after}
    return [
        [name for name in parts if begins[name] <= step < ends.get(name, step + 1)]
        for step in sorted(set(begins.values()))
    ]


def _size(parts: list[list[Role]]) -> tuple[int, ...]:
    total = Resources.total(
        template_pod(convert(roles[0].template, Template), "", "pod", Defaults()).spec.requests
        * pods_in(roles)
        for roles in parts
        if roles
    )
    return sum(amount for name, amount in total.items() if is_extended(name)), total[CPU], total[MEMORY]
