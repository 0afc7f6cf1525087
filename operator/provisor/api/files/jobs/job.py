"""What every kind of job is read into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from provisor.api.files.jobs.fields import Field
from provisor.api.files.workloads import MOST_PODS
from provisor.api.units import read_millis
from provisor.api.volumes import Claim, read_claim
from provisor.api.wire import Body
from provisor.model.errors import InvalidInput

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


@dataclass(frozen=True)
class Role:
    """Pods of one template."""

    name: str
    count: int
    template: Body
    selector: Mapping[str, str]  # labels that the controller gives these pods, and no others
    prefix: str  # of their names, which end in an index
    minimum: int = 0  # how many of them the gang's minimum must include
    labels: Mapping[str, str] = field(default_factory=dict)  # others that it adds
    index_label: str = ""
    first_index: int = 0
    reserved: int = 0  # how many its minResources cover, though they are created after the minimum


@dataclass(frozen=True)
class Gang:
    name: str
    roles: list[Role]
    min_member: int
    stored_as: str = ""  # the name of the PodGroup that the controller makes, where it can be known
    queue: str = ""
    priority_class: str = ""
    min_resources: Body | None = None  # where the job states them
    network_topology: Body | None = None


@dataclass(frozen=True)
class Job:
    gangs: list[Gang]
    selectors: list[Mapping[str, str]]  # each of its pods has all the labels of one of these
    suspended: bool = False
    finished: bool = False
    claims: Mapping[str, Claim] = field(default_factory=dict)  # that its controller creates
    notes: list[str] = field(default_factory=list)  # what was assumed, or is not modelled


@dataclass(frozen=True)
class Manifest:
    api_version: str
    kind: str
    namespace: str
    name: str
    body: Field
    find: Callable[[str, str], Field]  # another object of its API group, by kind and name

    @property
    def spec(self) -> Field:
        return self.body["spec"]

    @property
    def status(self) -> Field:
        return self.body["status"]

    def label(self, key: str) -> str:
        return self.body["metadata"]["labels"][key].text()

    def annotation(self, key: str) -> str:
        return self.body["metadata"]["annotations"][key].text()


def pods_in(roles: list[Role]) -> int:
    return sum(each.count for each in roles)


def at_most(minimum: Field, default: int, pods: int) -> int:
    if (count := minimum.count(default)) > pods:
        raise minimum.error(f"{count} is more than the {pods} replicas", "lower it, or add replicas")
    return count


def within_limit(source: Field, pods: int) -> None:
    if pods > MOST_PODS:
        raise source.error(
            f"it comes to {pods:,} pods, and the limit is {MOST_PODS:,}", "plan fewer at a time"
        )


def stated_resources(amounts: Field) -> Body | None:
    read_millis(amounts.mapping(), amounts.path)
    return amounts.mapping() or None


def claim_of(spec: Field) -> Claim:
    raw = msgspec.json.encode({"spec": spec.mapping()})
    try:
        return read_claim(raw)
    except InvalidInput as error:
        inner = error.field.removeprefix("spec")
        raise InvalidInput(field=spec.path + inner, cause=error.cause, fix=error.fix) from None
