"""Read a workload or job from a live cluster, for `explain`. The operator watches few of these kinds."""

from collections.abc import Sequence
from functools import cache

import msgspec

from provisor.api.entries import Kind
from provisor.api.files.subjects import read_subject, versions
from provisor.api.wire import Body, Document
from provisor.kube import Client, Forbidden
from provisor.model.subjects import Subject


def read_subjects(client: Client, kinds: Sequence[Kind], namespace: str, name: str) -> list[Subject]:
    """Those of this name, among the kinds that the cluster serves and the user may read."""
    served = cache(client.served)

    def find(kind: Kind, namespace: str, name: str) -> Body | None:
        for version in versions(kind):
            for each in served(f"{kind[0]}/{version}"):
                if each.kind == kind[1]:
                    return client.find(each, name, namespace)
        return None

    subjects, refusal = [], None
    for kind in kinds:
        try:
            if body := find(kind, namespace, name):
                document = Document("", body["apiVersion"], kind[1], msgspec.json.encode(body))
                subjects.append(read_subject(document, find))
        except Forbidden as error:
            refusal = refusal or error
    if refusal and not subjects:
        raise refusal
    return subjects
