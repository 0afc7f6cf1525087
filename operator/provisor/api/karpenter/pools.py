"""NodePools (v1 and v1beta1) and Provisioners (v1alpha5)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from provisor.api.karpenter.classes import Options, convert_class, convert_kubelet
from provisor.api.karpenter.findings import Fields, Finding, Outcome
from provisor.api.provisioners import read_valid_provisioner
from provisor.api.schema import read_metadata
from provisor.api.units import write_duration
from provisor.api.wire import Body, Document, tidy
from provisor.model import keys
from provisor.model.errors import InvalidInput

POOLS = (("karpenter.sh", "NodePool"), ("karpenter.sh", "Provisioner"))
CLASSES = (("karpenter.k8s.aws", "EC2NodeClass"), ("karpenter.k8s.aws", "AWSNodeTemplate"))
KINDS = (*POOLS, *CLASSES)
POOL_LABELS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
_POD_KINDS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "PodTemplate")
_CLOUD_LABEL = re.compile(r"(.*\.)?(kubernetes\.io|k8s\.aws|karpenter\.sh)/.*")
_CONSOLIDATE = "WhenEmptyOrUnderutilized"
_PLAIN = Options()

Found = Mapping[tuple[str, str], Sequence[Document]]


@dataclass
class Imported:
    manifests: list[Body] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass
class _Source:
    kind: str
    name: str
    file: str
    body: Body

    def fields(self, findings: list[Finding], plans: bool = True) -> Fields:
        return Fields(f"{self.kind}/{self.name}", "spec", self.body.get("spec", {}), findings, plans)


def convert(found: Found, options: Options = _PLAIN) -> Imported:
    imported = Imported()
    classes = {(each.kind, each.name): each for kind in CLASSES for each in _sources(found, kind)}
    pools = {(each.kind, each.name): each for kind in POOLS for each in _sources(found, kind)}
    selected = [label for label in POOL_LABELS if _selected_by_pods(found, label)]
    for pool in pools.values():
        if pool.kind != "NodePool" and ("NodePool", pool.name) in pools:
            pool.fields(imported.findings).lost("", "a NodePool of the same name is imported instead")
            continue
        try:
            if manifest := _convert_pool(pool, classes, selected, options, imported.findings):
                imported.manifests.append(manifest)
        except InvalidInput as error:
            raise error.within(file=pool.file, obj=f"{pool.kind}/{pool.name}") from None
    used = {each.source for each in imported.findings}
    for kind, name in classes:
        if f"{kind}/{name}" not in used:
            note = "left out, as no pool in the input uses it"
            imported.findings.append(Finding(f"{kind}/{name}", "spec", Outcome.CHANGED, note, False))
    # Pools often share a class, and its fields need telling only once.
    imported.findings = sorted(dict.fromkeys(imported.findings), key=lambda each: each.source)
    return imported


def _sources(found: Found, kind: tuple[str, str]) -> list[_Source]:
    sources = []
    for document in found.get(kind, ()):
        try:
            body = tidy(document.body)
            sources.append(_Source(document.kind, read_metadata(body).name, document.file, body))
        except InvalidInput as error:
            raise error.within(file=document.file, obj=document.kind) from None
    return sources


def _selected_by_pods(found: Found, label: str) -> bool:
    mentions = re.compile(re.escape(label).encode()).search
    return any(
        mentions(each.raw)
        for (_, kind), documents in found.items()
        if kind in _POD_KINDS
        for each in documents
    )


def _convert_pool(
    pool: _Source,
    classes: Mapping[tuple[str, str], _Source],
    selected: list[str],
    options: Options,
    findings: list[Finding],
) -> Body | None:
    top, spec = pool.fields(findings), Body()
    if top.take("replicas") is not None:
        top.lost("replicas", "provisor buys only for pods, so this pool of fixed size is left out")
        return None
    if pool.kind == "NodePool":
        holder, reference = _node_pool(top, spec), "nodeClassRef"
    else:
        holder, reference = _old_provisioner(top, spec), "providerRef"
    _node_class(holder, reference, classes, options, spec)
    top.keep("weight", spec)
    top.finish()
    for label in selected:
        spec["labels"] = {**spec.get("labels", {}), label: pool.name}
        top.changed("labels", f"{label} is added, because pods in the input select on it")
    manifest = {
        "apiVersion": keys.API_VERSION,
        "kind": "Provisioner",
        "metadata": {"name": pool.name},
        "spec": spec,
    }
    try:
        read_valid_provisioner(manifest)
    except InvalidInput as error:
        cause = f"as a Provisioner's {error.field}, {error.cause}"
        raise InvalidInput(cause=cause, fix=error.fix) from None
    return manifest


def _node_pool(top: Fields, spec: Body) -> Fields:
    template, disruption = top.child("template"), top.child("disruption")
    metadata, node = template.child("metadata"), template.child("spec")
    _requirements(node, spec)
    metadata.keep("labels", spec, kind=dict)
    _annotations(metadata, spec)
    _taints(node, spec)
    top.keep("limits", spec)
    spec["disruption"] = _disruption(disruption)
    node.keep("expireAfter", spec)
    disruption.keep("expireAfter", spec)
    if "expireAfter" not in spec:
        spec["expireAfter"] = "720h"
        node.changed("expireAfter", "Karpenter's default, 720h, is written out")
    node.keep("terminationGracePeriod", spec)
    convert_kubelet(node.child("kubelet"), spec)
    return node


def _annotations(fields: Fields, spec: Body) -> None:
    fields.keep("annotations", spec)
    notes = spec.get("annotations")
    if isinstance(notes, dict) and any(str(each).startswith(keys.REDACTED) for each in notes.values()):
        del spec["annotations"]
        note = "a dump leaves their values out; add the pool as kubectl get -o yaml writes it"
        fields.refused("annotations", note, plans=False)


def _disruption(fields: Fields) -> Body:
    disruption: Body = {}
    if (policy := fields.take("consolidationPolicy", str)) in ("WhenUnderutilized", "Balanced"):
        disruption["consolidationPolicy"] = _CONSOLIDATE
        hint = "; minSaving sets how much a move must save" if policy == "Balanced" else ""
        fields.changed("consolidationPolicy", f"{policy} becomes {_CONSOLIDATE}{hint}")
    elif policy:
        disruption["consolidationPolicy"] = policy
        fields.kept("consolidationPolicy")
    fields.keep("consolidateAfter", disruption)
    if "consolidateAfter" not in disruption:
        disruption["consolidateAfter"] = "0s"
        fields.changed("consolidateAfter", "Karpenter's default, 0s, is written out")
    fields.keep("budgets", disruption)
    return disruption


def _old_provisioner(top: Fields, spec: Body) -> Fields:
    _requirements(top, spec)
    top.keep("labels", spec, kind=dict)
    for key, value in ((keys.ARCH, "amd64"), (keys.CAPACITY_TYPE, keys.ON_DEMAND)):
        named = {*(each.get("key") for each in spec.get("requirements", ())), *spec.get("labels", ())}
        if key not in {keys.ALIASES.get(each, each) for each in named}:
            spec.setdefault("requirements", []).append({"key": key, "operator": "In", "values": [value]})
            top.changed("requirements", f"the old default, {key} In [{value}], is written out")
    _annotations(top, spec)
    _taints(top, spec)
    top.child("limits").keep("resources", spec, "limits")
    spec["disruption"] = _old_disruption(top)
    expiry = top.take("ttlSecondsUntilExpired", int)
    spec["expireAfter"] = write_duration(expiry)
    top.changed("ttlSecondsUntilExpired", f"expireAfter: {spec['expireAfter']}")
    convert_kubelet(top.child("kubeletConfiguration"), spec)
    return top


def _old_disruption(top: Fields) -> Body:
    consolidation, empty = top.child("consolidation"), top.take("ttlSecondsAfterEmpty", int)
    if consolidation.take("enabled", bool):
        consolidation.changed("enabled", f"consolidationPolicy: {_CONSOLIDATE}")
        return {"consolidationPolicy": _CONSOLIDATE, "consolidateAfter": "0s"}
    after = write_duration(empty)
    top.changed("ttlSecondsAfterEmpty", f"consolidationPolicy: WhenEmpty, consolidateAfter: {after}")
    return {"consolidationPolicy": "WhenEmpty", "consolidateAfter": after}


def _taints(fields: Fields, spec: Body) -> None:
    for name in ("taints", "startupTaints"):
        for each in fields.items(name):
            each.take("timeAdded")
            taint = each.take_rest()
            if taint.get("effect"):
                each.kept("")
            else:
                taint["effect"] = "NoSchedule"
                each.changed("effect", "NoSchedule is written out")
            spec.setdefault(name, []).append(taint)


def _requirements(fields: Fields, spec: Body) -> None:
    for each in fields.items("requirements"):
        key, operator = each.take("key", str) or "", each.take("operator", str)
        values = each.take("values", list) or []
        if key in POOL_LABELS:
            each.changed("", f"{key} is the pool's own name, so it is left out")
            continue
        operator, values = _requirement(each, key, operator, values)
        rule = {"key": key, "operator": operator, "values": values, "minValues": each.take("minValues")}
        spec.setdefault("requirements", []).append({name: value for name, value in rule.items() if value})


def _requirement(each: Fields, key: str, operator: str, values: list[str]) -> tuple[str, list[str]]:
    if operator in ("Gte", "Lte") and len(values) == 1 and re.fullmatch("[0-9]{1,17}", str(values[0])):
        bound = int(values[0]) + (1 if operator == "Lte" else -1)
        new = ("Exists", []) if bound < 0 else (operator[:2], [str(bound)])
        each.changed("", f"{key} {operator} {values[0]} becomes {' '.join([new[0], *new[1]])}")
        return new
    if operator == "In" and key == keys.OS and "windows" in values:
        each.lost("", "only Linux nodes are launched")
    elif operator == "Exists" and not _CLOUD_LABEL.fullmatch(key):
        each.lost("", f"pods cannot invent a value of {key}; list the values with In")
    else:
        each.kept("", key)
    return operator, values


def _node_class(
    holder: Fields, field: str, classes: Mapping[tuple[str, str], _Source], options: Options, spec: Body
) -> None:
    if "provider" in holder:
        convert_class(holder.child("provider", plans=False), {}, spec, options, old=True)
    if field not in holder:
        return
    reference = holder.child(field)
    name = reference.take("name", str)
    kind = reference.take("kind", str) or CLASSES[field == "providerRef"][1]
    reference.take_rest()
    source = classes.get((kind, name))
    if source is None:
        known = kind in (each[1] for each in CLASSES)
        why = "is not in the input" if known else "is not a kind that can be imported"
        holder.lost(field, f"{kind}/{name} {why}, so spec.provider is left empty", plans=False)
        return
    holder.changed(field, f"{kind}/{name} becomes spec.provider")
    try:
        fields = source.fields(holder.findings, plans=False)
        convert_class(fields, source.body.get("status"), spec, options, old=kind == "AWSNodeTemplate")
        fields.finish()
    except InvalidInput as error:
        raise error.within(file=source.file) from None
