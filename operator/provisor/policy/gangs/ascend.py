"""The one rule of Ascend 910 servers that is about a whole job. Those about single pods are the solver's."""

from collections.abc import Sequence

from provisor.model.catalog import KNOWN_BINS
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.snapshot import Snapshot

CARD = "huawei.com/Ascend910"
_PER_SERVER = 8


def impossible_size(snapshot: Snapshot, pods: Sequence[Pod]) -> Reason | None:
    """Why a job can never run: cards on different servers work together only if it has the servers whole."""
    cards = [count for pod in pods if (count := pod.spec.requests[CARD])]
    partial = next((count for count in cards if count % _PER_SERVER), None)
    if len(cards) < 2 or sum(cards) <= _PER_SERVER or partial is None or _has_other_layout(snapshot):
        return None
    return Reason(
        Code.NEVER_FITS,
        f"a job of more than {_PER_SERVER} {CARD} must ask for {_PER_SERVER} in each pod, and one asks for "
        f"{partial}; use fewer, larger pods",
    )


def _has_other_layout(snapshot: Snapshot) -> bool:
    declared = [kind.bins.get(CARD) for catalog in snapshot.catalogs.values() for kind in catalog.types]
    declared += [
        each.bins for own in snapshot.provisioners for each in own.template.devices if each.resource == CARD
    ]
    return any(bins not in (None, KNOWN_BINS[CARD]) for bins in declared)
