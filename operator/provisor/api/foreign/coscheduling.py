"""The PodGroup of the scheduler-plugins project. Its status belongs to that project's controller."""

from provisor.api.foreign import annotations
from provisor.api.podgroups import Body, PodGroupSpec, identified, or_problem, with_spec
from provisor.api.schema import read_metadata, validate
from provisor.model.groups import PodGroup, Source

write_pod_group = annotations.with_record


def read_pod_group(body: Body) -> PodGroup:
    group = identified(body, Source.COSCHEDULING, annotations.read_record(body))

    def complete() -> PodGroup:
        # scheduleTimeoutSeconds bounds a wait inside the scheduler, far shorter than a machine's start.
        spec = validate(PodGroupSpec, body.get("spec") or {}, lenient=True)
        queue = read_metadata(body).annotations.get(annotations.QUEUE, spec.queue)
        return with_spec(group, spec.model_copy(update={"queue": queue, **annotations.read_spec(body)}))

    return or_problem(group, complete)
