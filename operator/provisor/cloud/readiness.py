"""Ask the provider, now and then, whether each Provisioner can launch anything."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import inf

from msgspec.structs import replace

from provisor.cloud.provider import Provider
from provisor.model.catalog import Catalog
from provisor.model.errors import ProvisorError
from provisor.model.offerings import launchable
from provisor.model.provisioners import Outage, Provisioner
from provisor.model.reasons import Code, Reason

READY = Reason(Code.READY, "it can launch machines")
IN_STOCK = Reason(Code.IN_STOCK, "no offering is hidden")
_UNCHECKED = Reason(Code.CHECKING, "the provider has not answered for it yet")
_AGAIN_AFTER_PROBLEM_SECONDS = 10.0


@dataclass
class _Check:
    provisioner: Provisioner
    due: float = -inf
    verdict: Reason | None = None


class Readiness:
    """Thread-safe. Only the jobs that `due` hands out block."""

    def __init__(self, provider: Provider, clock: Callable[[], float], on_change: Callable[[], None]) -> None:
        self._provider, self._clock, self._on_change = provider, clock, on_change
        self._lock = threading.Lock()
        self._checks: dict[tuple[str, str, int], _Check] = {}

    def follow(self, provisioners: Iterable[Provisioner]) -> None:
        with self._lock:
            named = {(each.name, each.uid, each.generation): each for each in provisioners}
            self._checks = {key: self._checks.get(key) or _start(each) for key, each in named.items()}

    def loading(self) -> bool:
        return any(each.verdict is None for each in self._checks.values())

    def verdict(self, name: str, uid: str, generation: int) -> Reason | None:
        """READY or what is wrong, once that is known for this very spec."""
        check = self._checks.get((name, uid, generation))
        return check.verdict if check else None

    def judged(self, provisioner: Provisioner) -> Provisioner:
        verdict = self.verdict(provisioner.name, provisioner.uid, provisioner.generation) or _UNCHECKED
        return provisioner if verdict == READY else replace(provisioner, problem=verdict.message)

    def wake_at(self) -> float:
        return min((each.due for each in self._checks.values()), default=inf)

    def due(self) -> list[Callable[[], None]]:
        with self._lock:
            taken = [each for each in self._checks.values() if each.due <= self._clock()]
            for each in taken:
                each.due = inf
        return [partial(self._run, each) for each in taken]

    def _run(self, check: _Check) -> None:
        provisioner = check.provisioner
        try:
            if not (problems := self._provider.check(provisioner)):
                catalog = self._provider.catalog(provisioner)
                unmet = launchable(provisioner, catalog).why_none
                problems = [unmet, *(Reason(unmet.code, each) for each in catalog.remarks)] if unmet else []
        except ProvisorError as error:
            problems = [Reason(Code.NO_CATALOG, str(error))]
        except Exception as error:  # A plug-in's bug is shown on the Provisioner, and tried again.
            problems = [Reason(Code.PROVIDER_ERROR, f"the provider's check failed: {error!r}")]
        before = check.verdict
        check.verdict = Reason(problems[0].code, "; ".join(map(str, problems))) if problems else READY
        pace = self._provider.pace
        again = min(pace.check, _AGAIN_AFTER_PROBLEM_SECONDS) if problems else max(pace.check, pace.catalog)
        check.due = self._clock() + again
        if check.verdict != before:
            self._on_change()


def hidden(provisioner: Provisioner, now: float) -> list[Outage]:
    """The outages that keep a Provisioner from buying something. A soft one does not."""
    return [each for each in provisioner.status.outages if each.until > now and not each.soft]


def stock_of(provisioner: Provisioner, now: float, catalog: Catalog | None = None) -> Reason:
    """IN_STOCK, or why offerings are hidden: as by a stock-out, failed machines or an ended reservation."""
    causes = sorted({each.reason for each in hidden(provisioner, now)})
    said = [
        *(catalog.remarks[:5] if catalog else ()),
        *[f"see status.outages: {'; '.join(causes[:3])}"] * bool(causes),
    ]
    return Reason(Code.OFFERINGS_HIDDEN, ". ".join(said)) if said else IN_STOCK


def _start(provisioner: Provisioner) -> _Check:
    if provisioner.problem:
        return _Check(provisioner, inf, Reason(Code.INVALID_SPEC, provisioner.problem))
    return _Check(provisioner)
