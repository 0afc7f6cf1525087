"""The fake cloud as API objects, so that its instances outlive the operator."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import inspect

from provisor.api.catalogs import read_catalog, write_catalog
from provisor.cloud.fake.faults import Faults
from provisor.cloud.fake.records import Record
from provisor.cloud.provider import CloudError
from provisor.kube import AlreadyExists, Body, Client, Invalid, Kind, KubeError, NotFound
from provisor.model.catalog import Catalog
from provisor.model.instances import Failure, FailureKind

GROUP = "fake.provisor.dev"
FAKE_INSTANCE = Kind(GROUP, "v1alpha1", "fakeinstances", "FakeInstance", False)
FAKE_CLOUD = Kind(GROUP, "v1alpha1", "fakeclouds", "FakeCloud", False)
SETTINGS, ON_SALE = "default", "catalog"
_MOST_PACKED = 2**20  # etcd takes no object much larger


class _Stored(msgspec.Struct):
    spec: Record


_decode = msgspec.json.Decoder(_Stored).decode


def read_record(raw: msgspec.Raw) -> Record:
    return _decode(raw).spec


class ObjectStore:
    def __init__(self, client: Client) -> None:
        self._client = client

    def faults(self) -> Faults:
        with _as_cloud_error():
            body = self._client.find(FAKE_CLOUD, SETTINGS)
        return msgspec.convert((body or {}).get("spec", {}), Faults)

    def set_faults(self, **fields: Any) -> None:
        self._put(SETTINGS, _patch(Faults, fields))

    def publish(self, catalog: Catalog) -> None:
        packed = base64.b64encode(zlib.compress(msgspec.json.encode(write_catalog(catalog)))).decode()
        self._put(ON_SALE, {"spec": {}, "catalog": packed if len(packed) <= _MOST_PACKED else ""})

    def published(self) -> Catalog | None:
        with _as_cloud_error():
            packed = (self._client.find(FAKE_CLOUD, ON_SALE) or {}).get("catalog")
        return (
            read_catalog(msgspec.json.decode(zlib.decompress(base64.b64decode(packed)))) if packed else None
        )

    def _put(self, name: str, patch: Body) -> None:
        with _as_cloud_error():
            try:
                self._client.patch(FAKE_CLOUD, name, patch)
            except NotFound:
                self._client.create(FAKE_CLOUD, {"metadata": {"name": name}, **patch})

    def all(self) -> list[Record]:
        with _as_cloud_error():
            return [read_record(raw) for raw in self._client.list_raw(FAKE_INSTANCE).items]

    def warned(self) -> list[Record]:
        with _as_cloud_error(), suppress(Invalid):
            listing = self._client.list_raw(FAKE_INSTANCE, fields="spec.notice!=")
            return [read_record(raw) for raw in listing.items]
        # Before Kubernetes 1.31 a custom resource cannot be selected by a field.
        return [record for record in self.all() if record.notice]

    def get(self, name: str) -> Record | None:
        with _as_cloud_error():
            body = self._client.find(FAKE_INSTANCE, name)
        return msgspec.convert(body["spec"], Record) if body else None

    def add(self, records: Sequence[Record]) -> None:
        for record in records:
            with _as_cloud_error(), suppress(AlreadyExists):
                body = {"metadata": {"name": record.id}, "spec": msgspec.to_builtins(record)}
                self._client.create(FAKE_INSTANCE, body)

    def change(self, name: str, **fields: Any) -> None:
        with _as_cloud_error(), suppress(NotFound):
            self._client.patch(FAKE_INSTANCE, name, _patch(Record, fields))

    def remove(self, name: str) -> None:
        with _as_cloud_error():
            self._client.delete(FAKE_INSTANCE, name)


@contextmanager
def _as_cloud_error() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        hint = f"; install the CRDs of {GROUP}: provisor fake-cloud --crds | kubectl apply -f -"
        message = f"the fake cloud cannot use its objects: {error}{hint if error.status == 404 else ''}"
        raise CloudError(Failure(FailureKind.UNKNOWN, "StoreUnavailable", message)) from error


def _patch(kind: type[msgspec.Struct], fields: dict[str, Any]) -> Body:
    names = dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
    return {"spec": {names[name]: msgspec.to_builtins(value) for name, value in fields.items()}}


def crds() -> list[Body]:
    columns = {"Type": "instanceType", "Zone": "zone", "Capacity": "capacityType", "State": "state"}
    instances = _crd(FAKE_INSTANCE, Record, columns, "An instance of provisor's fake cloud.")
    instances["spec"]["versions"][0]["selectableFields"] = [{"jsonPath": ".spec.notice"}]
    about = f"provisor's fake cloud: `{SETTINGS}` holds its faults, and `{ON_SALE}` what it sells."
    clouds = _crd(FAKE_CLOUD, Faults, {}, about)
    packed = {"type": "string", "description": "The operator's Catalog, as compressed JSON."}
    clouds["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["catalog"] = packed
    return [instances, clouds]


def _crd(kind: Kind, spec: type[msgspec.Struct], columns: dict[str, str], description: str) -> Body:
    schema: Body = {
        "type": "object",
        "description": description,
        "required": ["spec"],
        "properties": {"spec": _schema(inspect.type_info(spec))},
    }
    printed = [{"name": name, "type": "string", "jsonPath": f".spec.{key}"} for name, key in columns.items()]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    version = {"name": kind.version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.name},
        "spec": {
            "group": kind.group,
            "scope": "Cluster",
            "names": {"kind": kind.kind, "plural": kind.plural, "singular": kind.kind.lower()},
            "versions": [version | {"additionalPrinterColumns": [*printed, age]}],
        },
    }


def _schema(kind: inspect.Type) -> Body:
    """A structural schema, so that the API server refuses whatever msgspec could not read back."""
    match kind:
        case inspect.Metadata():
            return _schema(kind.type) | (kind.extra_json_schema or {})
        case inspect.UnionType():
            return _schema(kind.types[0]) | {"nullable": True}
        case inspect.StructType():
            required = [each.encode_name for each in kind.fields if each.required]
            properties = {each.encode_name: _schema(each.type) for each in kind.fields}
            return {"type": "object", "properties": properties} | ({"required": required} if required else {})
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(kind.value_type)}
        case inspect.VarTupleType():
            return {"type": "array", "items": _schema(kind.item_type)}
        case inspect.EnumType():
            return {"type": "string", "enum": [member.value for member in kind.cls]}
        case inspect.IntType() | inspect.FloatType():
            bounds = {"minimum": kind.ge, "maximum": kind.le}
            name = "integer" if isinstance(kind, inspect.IntType) else "number"
            return {"type": name} | {key: bound for key, bound in bounds.items() if bound is not None}
    return {"type": "boolean" if isinstance(kind, inspect.BoolType) else "string"}
