"""Check a job's pod templates, and add to them what its controller would."""

from typing import Any

from provisor.api.cluster import checked
from provisor.api.files import spelling
from provisor.api.files.jobs.fields import Field
from provisor.api.pod_resources import Needs
from provisor.api.pods import Template
from provisor.api.units import read_millis
from provisor.api.wire import Body, convert
from provisor.model.errors import InvalidInput

_MERGED_BY_NAME = ("containers", "initContainers", "volumes", "replicatedJobs")


def pod_template(template: Field) -> Body:
    template.required("add a pod template")["spec"]["containers"].required("add the pod's containers")
    return partial_template(template)


def partial_template(template: Field) -> Body:
    """One that is merged with another, and so may lack anything."""
    body = {"metadata": template["metadata"].mapping(), "spec": template["spec"].mapping()}
    try:
        checked(convert(body, Template), "")
    except InvalidInput as error:
        raise error.within(field=template.path) from None
    template.unknown.extend(spelling.unknown_pod_fields(body["spec"], f"{template.path}.spec"))
    return body


def spec_field(source: Field, name: str) -> Body:
    """A part of a pod's spec that the job has elsewhere, as a patch that sets the field `name` to it."""
    if not source:
        return {}
    patch = {"spec": {name: source.value}}
    try:
        checked(convert(patch, Template), "")
    except InvalidInput as error:
        inner = error.field.removeprefix(f"spec.{name}")
        raise InvalidInput(field=source.path + inner, cause=error.cause, fix=error.fix) from None
    return patch


def container_resources(resources: Field) -> Body:
    body = resources.mapping()
    try:
        needs = convert(body, Needs)
    except InvalidInput as error:
        raise error.within(field=resources.path) from None
    read_millis(needs.requests, resources["requests"].path)
    read_millis(needs.limits, resources["limits"].path)
    return body


def merged(base: Any, patch: Any, key: str = "") -> Any:
    """As a strategic merge patch does it. Neither is changed."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: merged(base.get(name), each, name) for name, each in patch.items()}
    if key in _MERGED_BY_NAME and isinstance(base, list) and isinstance(patch, list):
        patches = {each.get("name"): each for each in patch}
        kept = [merged(each, patches.pop(each.get("name"), {})) for each in base]
        return [*kept, *patches.values()]
    return patch


def appended(template: Body, name: str, items: list[Any]) -> Body:
    """With more items in one list of its spec."""
    return merged_spec(template, {name: [*template["spec"].get(name, ()), *items]}) if items else template


def merged_spec(template: Body, fields: Body) -> Body:
    return template | {"spec": template["spec"] | fields}


def with_claims(template: Body, claims: list[str]) -> Body:
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    return appended(template, "volumes", volumes)


def exclusive(template: Body, topology_key: str, label: str, value: str) -> Body:
    """Pods with this value of the label share one domain, and keep those with another value out of it."""
    if not topology_key:
        return template
    rules = {
        "podAffinity": [{"key": label, "operator": "In", "values": [value]}],
        "podAntiAffinity": [
            {"key": label, "operator": "Exists"},
            {"key": label, "operator": "NotIn", "values": [value]},
        ],
    }
    required, affinity = (
        "requiredDuringSchedulingIgnoredDuringExecution",
        template["spec"].get("affinity", {}),
    )
    for rule, expressions in rules.items():
        term = {"topologyKey": topology_key, "labelSelector": {"matchExpressions": expressions}}
        affinity = merged(affinity, {rule: {required: [*affinity.get(rule, {}).get(required, ()), term]}})
    return merged_spec(template, {"affinity": affinity})
