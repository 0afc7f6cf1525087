"""Generate the CustomResourceDefinitions from the schemas.

`python -m provisor.api.crds`, at the top of the repository, rewrites crds/ and docs/resources.md.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from provisor.api import groups, machines, provisioners
from provisor.api.catalogs import CatalogFile
from provisor.api.files.yaml_files import write_yaml
from provisor.api.reference import reference
from provisor.api.schema import Column, Crd, Schema, cel
from provisor.api.wire import Body
from provisor.model import keys

CRDS = (provisioners.CRD, machines.CRD, *groups.CRDS)
_AGE = Column("Age", "date", ".metadata.creationTimestamp")
_NOT_STRUCTURAL = ("title", "propertyNames", "default", "x-word")


class _Generator(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Any:
        # Defaults are applied on reading and never stored, so an object shows only what its author wrote.
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> Any:
        generated, cls = super().model_schema(schema), schema["cls"]
        for base in reversed(cls.__mro__[: cls.__mro__.index(Schema)]):
            for name, text in _field_docs(base).items():
                generated["properties"][cls.model_fields[name].alias]["description"] = text
        return generated


@cache
def _field_docs(cls: type[Schema]) -> dict[str, str]:
    """pydantic can read these too, but does so on import, which every command would wait for."""
    [definition] = ast.parse(inspect.getsource(cls)).body
    return {
        ast.unparse(field.target): inspect.cleandoc(str(below.value.value))
        for field, below in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


def inlined(cls: type[Schema]) -> Body:
    """Its JSON schema with no references, and no null types."""
    root = cls.model_json_schema(schema_generator=_Generator)
    definitions = root.pop("$defs", {})

    def inline(node: Body) -> Body:
        node = dict(node)
        if "$ref" in node:
            return inline({**definitions[node.pop("$ref").rpartition("/")[2]], **node})
        if len(options := [each for each in node.get("anyOf", ()) if each != {"type": "null"}]) == 1:
            del node["anyOf"]
            return inline({**options[0], **node})
        if patterned := node.pop("patternProperties", None):
            [node["additionalProperties"]] = patterned.values()
        return _mapped(node, inline)

    return inline(root)


def _mapped(node: Body, change: Any) -> Body:
    node = dict(node)
    if "properties" in node:
        node["properties"] = {name: change(each) for name, each in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = change(node[key])
    return node


def _structural(node: Body) -> Body:
    """What the API server allows of OpenAPI."""
    node = {key: value for key, value in node.items() if key not in _NOT_STRUCTURAL}
    if isinstance(node.get("additionalProperties"), bool) and node.pop("additionalProperties"):
        node["x-kubernetes-preserve-unknown-fields"] = True
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for strict, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if strict in node:
            node[bound], node[strict] = node[strict], True
    return _mapped(node, _structural)


def _manifest(crd: Crd) -> Body:
    spec = _structural(inlined(crd.spec))
    schema = {
        "description": crd.description,
        "type": "object",
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": _structural(inlined(crd.status)),
        },
        **({"required": ["spec"]} if spec.get("required") else {}),
        **(cel(crd.rules) if crd.rules else {}),
    }
    version = {
        "name": keys.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            # The API server drops a priority of 0, and Helm's server-side apply then sees a conflict.
            {"name": each.name, "type": each.type, "jsonPath": each.path}
            | ({"priority": 1} if each.wide else {})
            for each in (*crd.columns, _AGE)
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {
        "kind": crd.kind,
        "listKind": f"{crd.kind}List",
        "plural": crd.plural,
        "singular": crd.kind.lower(),
        "shortNames": [crd.short],
        "categories": ["provisor"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{crd.plural}.{keys.GROUP}"},
        "spec": {
            "group": keys.GROUP,
            "names": names,
            "scope": "Namespaced" if crd.namespaced else "Cluster",
            "versions": [version],
        },
    }


def manifests() -> list[Body]:
    return [_manifest(crd) for crd in CRDS]


def generated() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    head = "# Generated by `python -m provisor.api.crds`; do not edit.\n"
    files = {f"crds/{each['metadata']['name']}.yaml": head + write_yaml([each]) for each in manifests()}
    schemas = {cls: inlined(cls) for crd in CRDS for cls in (crd.spec, crd.status, CatalogFile)}
    return files | {"docs/resources.md": reference(CRDS, CatalogFile, schemas)}


if __name__ == "__main__":
    for name, text in generated().items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
