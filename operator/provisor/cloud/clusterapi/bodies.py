"""Look into objects whose fields are nearly all optional, and whose kinds we may not know."""

from typing import Any

from provisor.kube import Body

_LONGEST_MESSAGE = 300


def at(body: object, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def name_of(body: Body) -> str:
    return str(body["metadata"]["name"])


def title_of(body: Body) -> str:
    return f"{body['kind']} {name_of(body)}"


def labels_of(body: Body | None) -> dict[str, str]:
    return at(body, "metadata.labels") or {}


def annotations_of(body: Body | None) -> dict[str, str]:
    return at(body, "metadata.annotations") or {}


def is_deleted(body: Body) -> bool:
    return bool(at(body, "metadata.deletionTimestamp"))


def condition(body: Body, kind: str) -> Body:
    return next((each for each in at(body, "status.conditions") or () if each.get("type") == kind), {})


def said_by(found: Body) -> str:
    """A condition's message on one line, or its reason."""
    text = " ".join((found.get("message") or found.get("reason") or "").split()).removeprefix("* ")
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[: _LONGEST_MESSAGE - 3]}..."
