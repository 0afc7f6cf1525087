"""Read and write API objects as plain JSON. Calls block, and only one that was throttled is sent again."""

import builtins
import copy
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from provisor.kube import kinds
from provisor.kube.errors import NotFound, Unknown
from provisor.kube.kinds import Kind
from provisor.kube.session import Credentials, Session

if TYPE_CHECKING:
    from urllib3 import HTTPResponse

Body = dict[str, Any]

_PAGE_SIZE = 500
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}


class Listing(NamedTuple):
    """Every object of a kind at one resource version, each still as JSON bytes."""

    items: list[msgspec.Raw]
    version: str


class _PageMeta(msgspec.Struct):
    version: str = msgspec.field(name="resourceVersion", default="")
    more: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


class Client:
    """A thread-safe gateway to one cluster. Failures are the `KubeError`s of `errors`."""

    def __init__(self, session: Session, timeout: float) -> None:
        self._session = session
        self._timeout = timeout
        self._lock = threading.Lock()
        self._requests: Counter[tuple[str, str]] = Counter()

    @classmethod
    def connect(cls, kubeconfig: Path | str | None = None, *, timeout: float = 30.0) -> Self:
        """Log in with `kubeconfig`, else $KUBECONFIG, else as this pod, else with ~/.kube/config."""
        return cls(Session(kubeconfig), timeout)

    def within(self, seconds: float) -> Self:
        """The same client with another timeout."""
        other = copy.copy(self)
        other._timeout = seconds
        return other

    def close(self) -> None:
        self._session.close()

    @property
    def namespace(self) -> str:
        return self._session.namespace

    @property
    def requests(self) -> Counter[tuple[str, str]]:
        """How many requests were sent so far, by RBAC verb and resource."""
        with self._lock:
            return self._requests.copy()

    def credentials(self) -> Credentials:
        return self._session.credentials()

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Body:
        return self._on_object("get", kind, name, namespace)

    def find(self, kind: Kind, name: str, namespace: str | None = None) -> Body | None:
        try:
            return self.get(kind, name, namespace)
        except NotFound:
            return None

    def list(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> list[Body]:
        listing = self.list_raw(kind, namespace, labels=labels, fields=fields)
        return [_typed(kind, msgspec.json.decode(item)) for item in listing.items]

    def list_raw(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> Listing:
        """All pages or an error, never a part. Items of built-in kinds lack `kind` and `apiVersion`."""
        query: dict[str, object] = {"limit": _PAGE_SIZE, "labelSelector": labels, "fieldSelector": fields}
        items: list[msgspec.Raw] = []
        while True:
            with self._exchange("list", kind.name, kind.collection_path(namespace), query=query) as response:
                page: _Page = _decode(response.data, _Page)
            items += page.items or []
            if not page.metadata.more:
                return Listing(items, page.metadata.version)
            query["continue"] = page.metadata.more

    def watch(
        self,
        kind: Kind,
        namespace: str | None,
        *,
        version: str,
        seconds: int,
        labels: str | None = None,
        fields: str | None = None,
    ) -> AbstractContextManager["HTTPResponse"]:
        """Open the stream of changes after `version`, which the server ends after `seconds`."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        patient = self.within(seconds + self._timeout)
        return patient._exchange("watch", kind.name, kind.collection_path(namespace), query=query)

    def create(self, kind: Kind, body: Mapping[str, Any], *, dry_run: bool = False) -> Body:
        path = kind.collection_path(self._namespace_of(body))
        query = {"dryRun": "All" if dry_run else None}
        with self._exchange("create", kind.name, path, query=query, body=_typed(kind, body)) as response:
            created: Body = _decode(response.data, dict)
        return created

    def replace(self, kind: Kind, body: Mapping[str, Any], *, subresource: str | None = None) -> Body:
        name, namespace = body["metadata"]["name"], self._namespace_of(body)
        return self._on_object("update", kind, name, namespace, subresource, body=_typed(kind, body))

    def patch(
        self,
        kind: Kind,
        name: str,
        patch: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        namespace: str | None = None,
        *,
        subresource: str | None = None,
        strategic: bool = False,
    ) -> Body:
        """A mapping is a merge patch, strategic on request; a sequence is a JSON patch."""
        body: object
        if isinstance(patch, Mapping):
            style, body = "strategic-merge" if strategic else "merge", dict(patch)
        else:
            style, body = "json", list(patch)
        content_type = f"application/{style}-patch+json"
        return self._on_object(
            "patch", kind, name, namespace, subresource, body=body, content_type=content_type
        )

    def apply(self, kind: Kind, body: Mapping[str, Any], *, subresource: str | None = None) -> Body:
        """Create or update by server-side apply, taking over fields that others set."""
        return self._on_object(
            "patch",
            kind,
            body["metadata"]["name"],
            self._namespace_of(body),
            subresource,
            query={"fieldManager": "provisor", "force": "true", "fieldValidation": "Strict"},
            body=_typed(kind, body),
            content_type="application/apply-patch+yaml",
        )

    def delete(
        self,
        kind: Kind,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        version: str | None = None,
        grace: int | None = None,
    ) -> bool:
        """False if it was already gone; `Conflict` if it no longer has that `uid` or `version`."""
        options = {"propagationPolicy": "Background", **_delete_options(uid, version, grace)}
        try:
            self._on_object("delete", kind, name, namespace, body=options)
        except NotFound:
            return False
        return True

    def evict(
        self,
        name: str,
        namespace: str,
        *,
        uid: str | None = None,
        grace: int | None = None,
        dry_run: bool = False,
    ) -> bool:
        """False if the pod was already gone; `TooManyRequests` if a PodDisruptionBudget refuses."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": _delete_options(uid, None, grace),
        }
        query = {"dryRun": "All" if dry_run else ""}
        try:
            self._on_object("create", kinds.POD, name, namespace, "eviction", body=eviction, query=query)
        except NotFound:
            return False
        return True

    def read(self, path: str) -> bytes:
        """The answer at a path that is no object, such as /readyz or /apis."""
        with self._exchange("get", path, path) as response:
            return response.data

    def served(self, api_version: str, verb: str = "get") -> builtins.list[Kind]:
        """The kinds of an API version that support `verb`; none if the cluster lacks that version."""
        try:
            resources = _decode(self.read(kinds.api_path(api_version)), dict)["resources"]
        except NotFound:
            return []
        group, _, version = api_version.rpartition("/")
        return [
            Kind(group, version, resource["name"], resource["kind"], resource["namespaced"])
            for resource in resources
            if "/" not in resource["name"] and verb in resource["verbs"]
        ]

    def serves(self, kind: Kind) -> bool:
        return any(served.plural == kind.plural for served in self.served(kind.api_version))

    def kind_of(self, manifest: Mapping[str, Any]) -> Kind:
        for kind in self.served(manifest["apiVersion"]):
            if kind.kind == manifest["kind"]:
                return kind
        raise NotFound(f"the cluster does not serve {manifest['kind']} in {manifest['apiVersion']}", 404)

    def _namespace_of(self, body: Mapping[str, Any]) -> str:
        return str(body["metadata"].get("namespace") or self.namespace)

    def _on_object(
        self, verb: str, kind: Kind, name: str, namespace: str | None, part: str | None = None, **request: Any
    ) -> Body:
        resource = f"{kind.name}/{part}" if part else kind.name
        label = f"{namespace}/{name}" if kind.namespaced else name
        with self._exchange(
            verb, resource, kind.object_path(name, namespace, part), label, **request
        ) as response:
            answer: Body = _decode(response.data, dict)
        return answer

    def _exchange(
        self, verb: str, resource: str, path: str, label: str = "", **request: Any
    ) -> AbstractContextManager["HTTPResponse"]:
        with self._lock:
            self._requests[verb, resource] += 1
        action = f"{verb} {resource} {label}".rstrip()
        return self._session.exchange(
            action, _METHODS.get(verb, "GET"), path, timeout=self._timeout, **request
        )


def _typed(kind: Kind, body: Mapping[str, Any]) -> Body:
    return {"apiVersion": kind.api_version, "kind": kind.kind, **body}


def _decode(answer: bytes, shape: type) -> Any:
    try:
        return msgspec.json.decode(answer, type=shape)
    except msgspec.DecodeError as error:
        raise Unknown(f"the answer is not from a Kubernetes API server ({error})") from error


def _delete_options(uid: str | None, version: str | None, grace: int | None) -> Body:
    # The API server reads null as "not set".
    return {"preconditions": {"uid": uid, "resourceVersion": version}, "gracePeriodSeconds": grace}
