"""Warn of objects that would create pods, and whose kinds are not read."""

from collections.abc import Iterator, Sequence

from provisor.api.entries import Kind, name_of
from provisor.api.files.jobs import kinds as jobs
from provisor.api.wire import Document, body_of
from provisor.model.errors import InvalidInput

_HISTORY = ("apps", "ControllerRevision")


def warnings(kind: Kind, documents: Sequence[Document]) -> Iterator[str]:
    """At most one, for a kind that is skipped."""
    holders = [] if kind == _HISTORY else [each for each in documents if _describes_pods(each)]
    if not holders:
        return
    first, more = holders[0], f" and {len(holders) - 1:,} more" if len(holders) > 1 else ""
    cause, fix = f"{first.kind} of {first.api_version} is not read", "add the pods, or a Job like them"
    if kind in jobs.RUNTIMES:
        cause, fix = "the input has no TrainJob", "add one that names it"
    for each in jobs.KINDS.values():
        if each.kind.lower() == first.kind.lower():
            fix = f"if you mean {each.kind} of {each.group}/{each.versions[0]}, write that"
    title = f"{first.kind}/{name_of(kind, first.raw).name}{more}"
    yield f"{first.file}: {title}: its pod templates are not in the plan, because {cause}; {fix}"


def _describes_pods(document: Document) -> bool:
    raw = bytes(document.raw)
    if b'"containers"' not in raw and b'"executor"' not in raw:
        return False
    try:
        pending = [body_of(raw)]
    except InvalidInput:
        return False
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            # Spark's kinds have a driver and an executor in place of templates.
            if isinstance(value.get("containers"), list) or {"driver", "executor"} <= value.keys():
                return True
            # A CRD's schema names these fields too.
            pending += (each for name, each in value.items() if name != "openAPIV3Schema")
    return False
