"""The hierarchy of queues: what each may use, what it deserves, and what it holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from math import inf

from provisor.model.groups import DEFAULT_QUEUE, Queue, Source
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import PODS, Resources, show
from provisor.model.values import Value
from provisor.policy.admission import user_limits
from provisor.policy.admission.overcommit import Totals

DEEPEST = 32


class Refusal(Value, frozen=True):
    """Why a queue or the gate refuses a group.

    The message leaves out what is in use, or every pod that ends would rewrite every waiting group.
    """

    reason: Reason
    short: tuple[str, ...] = ()  # the resources that it lacks
    queue: str = ""  # where it lacks them; empty for the cluster
    namespace: str = ""  # set where only this namespace's limit is in the way


def amounts(names: Iterable[str], of: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {show(name, int(of.get(name, 0)))}" for name in sorted(names))


class QueueUsage:
    """What one queue holds. Whatever is charged to it is also charged to the queues above it."""

    def __init__(self, queue: Queue, parent: "QueueUsage | None", total: Callable[[], Totals]) -> None:
        self.queue, self.parent, self._total = queue, parent, total
        self.children: list[QueueUsage] = []
        self.path: tuple[QueueUsage, ...] = (self, *parent.path) if parent else ()  # the root is on no path
        self.used: Counter[str] = Counter()
        self.by_namespace: dict[str, Counter[str]] = defaultdict(Counter)
        self.waiting: Counter[str] = Counter()  # groups that ask for admission, by namespace
        self.starting = 0
        self.starting_size: Counter[str] = Counter()
        self.weight = queue.weight
        self.past: dict[str, float] = {}  # its average use, if it has a half-life
        self._due: dict[str, float] = {}
        self._share: list[float] | None = None
        if parent:
            parent.children.append(self)

    @cached_property
    def cap(self) -> dict[str, int]:
        if self.parent is None:
            return {}
        percent = self.queue.capability_percent
        return self._part_of(self.parent.cap, percent) | {
            name: min(amount, self.parent.cap.get(name, amount))
            for name, amount in self.queue.capability.items()
        }

    @cached_property
    def deserved(self) -> dict[str, int]:
        if self.parent is None:
            return {}
        percent = self.queue.deserved_percent
        return ({} if percent is None else self._part_of(self.parent.deserved, percent)) | self.queue.deserved

    def _part_of(self, whole: dict[str, int], percent: Fraction | None) -> dict[str, int]:
        if percent is None:
            return whole
        return {name: int(amount * percent / 100) for name, amount in (self._finite_total | whole).items()}

    @cached_property
    def _finite_total(self) -> dict[str, int]:
        return {name: int(amount) for name, amount in self._total().items() if amount < inf and name != PODS}

    def due(self, name: str) -> float:
        """What its use of a resource is measured against. Infinity where that resource is not scarce."""
        if name not in self._due:
            self._due[name] = self._find_due(name)
        return self._due[name]

    def _find_due(self, name: str) -> float:
        if self.parent is None:
            return self._finite_total.get(name) or inf
        if self.deserved:
            return self.deserved.get(name, self.parent.due(name))
        spoken_for, weights = self.parent.deserved_below
        return (self.parent.due(name) - spoken_for[name]) * self.queue.weight / (weights or 1)

    @cached_property
    def deserved_below(self) -> tuple[Resources, int]:
        """What its children are said to deserve, and the sum of the weights of the others."""
        weights = sum(each.weight for each in self.children if not each.deserved)
        return Resources.total(each.deserved for each in self.children), weights

    def share(self) -> list[float]:
        """Its use over its due in each resource, the dominant one first. Past use is added to it."""
        if self._share is None:
            used: Mapping[str, float] = self.used
            if self.past:
                used = {name: self.used[name] + self.past.get(name, 0) for name in {**used, **self.past}}
            shares = (amount / max(1, self.due(name)) for name, amount in used.items())
            self._share = sorted(filter(None, shares), reverse=True)
        return self._share

    def is_borrowing(self, without: Resources) -> bool:
        return any(
            amount - without[name] >= max(1, each.due(name))
            for each in self.path
            for name, amount in each.used.items()
        )

    def beyond_share(self, size: Resources) -> list[str]:
        """The resources in which this much more would take it above its due."""
        return [name for name, more in size.items() if more > 0 and self.used[name] + more > self.due(name)]

    def charge(self, namespace: str, size: Mapping[str, int], sign: int = 1) -> None:
        for each in self.path:
            used, own, each._share = each.used, each.by_namespace[namespace], None
            for name, amount in size.items():
                used[name] += sign * amount
                own[name] += sign * amount

    def count_starting(self, size: Resources, sign: int = 1) -> None:
        for each in self.path:
            each.starting += sign
            each.starting_size.update(size if sign == 1 else size * sign)

    def count_waiting(self, namespace: str, change: int) -> None:
        for each in self.path:
            each.waiting[namespace] += change

    def never_fits(self, size: Resources) -> Reason | None:
        for each in self.path:
            if over := [name for name, amount in size.items() if amount > each.cap.get(name, inf)]:
                cause = f"queue {each.queue.name} is capped at {amounts(over, each.cap)}"
                return Reason(
                    Code.NEVER_FITS,
                    f"it needs {amounts(over, size)}, and {cause}; raise the cap or ask for less",
                )
        return None

    def over_cap(self, size: Resources) -> Refusal | None:
        for each in self.path:
            if short := _short(size, each.used, each.cap):
                cause = f"queue {each.queue.name} would go past its cap of {amounts(short, each.cap)}"
                return Refusal(
                    Reason(Code.QUEUE_FULL, f"with {amounts(short, size)} more, {cause}"),
                    short,
                    each.queue.name,
                )
        return None

    def over_user_limit(self, namespace: str, size: Resources) -> Refusal | None:
        for each in self.path:
            queue = each.queue
            if queue.user_limit_factor is None and queue.min_user_percent == 100:
                continue
            base = each.deserved or each.cap or each._finite_total
            rivals = [
                each.by_namespace[name] for name, count in each.waiting.items() if count and name != namespace
            ]
            if short := user_limits.over_limit(
                queue, base, each.used, each.by_namespace[namespace], rivals, size
            ):
                message = (
                    f"namespace {namespace} has reached its limit on {', '.join(short)} in queue {queue.name}"
                )
                return Refusal(Reason(Code.USER_LIMIT, message), short, queue.name, namespace)
        return None

    def over_starting_cap(self, size: Resources) -> Refusal | None:
        for each in self.path:
            queue = each.queue
            if queue.max_starting is not None and each.starting >= queue.max_starting:
                message = f"queue {queue.name} lets only {queue.max_starting} groups start at a time"
                return Refusal(Reason(Code.TOO_MANY_STARTING, message), (), queue.name)
            if each.starting and (short := _short(size, each.starting_size, queue.max_starting_resources)):
                most = amounts(short, queue.max_starting_resources)
                message = f"the groups that are starting in queue {queue.name} may ask for only {most}"
                return Refusal(Reason(Code.TOO_MANY_STARTING, message), short, queue.name)
        return None


def _short(size: Resources, used: Counter[str], cap: Mapping[str, int]) -> tuple[str, ...]:
    return tuple(name for name, most in cap.items() if size[name] and used[name] + size[name] > most)


class Hierarchy:
    """The queues that can be used, and why the others cannot."""

    def __init__(self, queues: Iterable[Queue]) -> None:
        self.queues = {DEFAULT_QUEUE: Queue(DEFAULT_QUEUE)}
        rank = list(Source).index
        self.queues |= {each.name: each for each in sorted(queues, key=lambda each: -rank(each.source))}
        self.lineage: dict[str, list[str]] = {}  # each usable queue and those above it
        self.problems: dict[str, str] = {}
        for name in self.queues:
            if problem := self._trace(name):
                self.problems[name] = problem

    def _trace(self, name: str) -> str:
        line: list[str] = []
        step = name
        while step:
            if step in line:
                return f"its parents form a cycle, {' > '.join([*line, step])}; remove one spec.parent"
            if (queue := self.queues.get(step)) is None:
                return (
                    f"the parent queue {step} does not exist; create it, or change spec.parent of {line[-1]}"
                )
            if queue.problem:
                return f"its parent queue {step} is invalid: {queue.problem}" if line else queue.problem
            if len(line) == DEEPEST:
                return f"it lies more than {DEEPEST} queues deep; flatten the hierarchy"
            line.append(step)
            step = queue.parent
        self.lineage[name] = line
        return ""

    def obstacle(self, name: str, namespace: str = "") -> Reason | None:
        if name not in self.queues:
            return Reason(Code.QUEUE_MISSING, f"queue {name} does not exist; create it, or change spec.queue")
        if name in self.problems:
            return Reason(Code.INVALID_QUEUE, f"queue {name} is invalid: {self.problems[name]}")
        for each in self.lineage[name]:
            if namespace and (allowed := self.queues[each].namespaces) and namespace not in allowed:
                return Reason(
                    Code.NAMESPACE_NOT_ALLOWED,
                    f"queue {each} is not open to the namespace {namespace}; "
                    "add that to its spec.namespaces, or change spec.queue",
                )
        return None

    @cached_property
    def of_namespace(self) -> dict[str, str]:
        """The queue that a namespace's pods outside any group are charged to: the deepest that lists it."""
        deepest_last = sorted(sorted(self.lineage, reverse=True), key=lambda name: len(self.lineage[name]))
        return {namespace: name for name in deepest_last for namespace in self.queues[name].namespaces}

    def charged_for(self, pod: Pod) -> str:
        """That queue for one pod, if it has one."""
        loose = not (pod.group or pod.provisioning_request or pod.tied_to_node)
        return self.of_namespace.get(pod.namespace, "") if loose else ""

    @cached_property
    def reclaiming(self) -> frozenset[str]:
        return frozenset(name for name in self.lineage if self.queues[name].preemption.reclaim)

    def may_lose_share(self, name: str) -> bool:
        """Whether another queue may take back what this one borrows."""
        return len(self.reclaiming) > (name in self.reclaiming) and self.queues[name].reclaimable

    def half_life(self, name: str) -> float | None:
        for each in self.lineage.get(name, ()):
            if seconds := self.queues[each].half_life:
                return seconds
        return None

    def closed(self, name: str) -> Reason | None:
        shut = next((each for each in self.lineage[name] if self.queues[each].closed), None)
        return Reason(Code.QUEUE_CLOSED, f"queue {shut} is closed") if shut else None

    def usages(
        self, total: Callable[[], Totals], now: float = 0.0
    ) -> tuple[QueueUsage, dict[str, QueueUsage]]:
        """An empty usage for each usable queue, under one root."""
        root = QueueUsage(Queue(""), None, total)
        usages = {"": root}
        for name in sorted(self.lineage, key=lambda name: (len(self.lineage[name]), name)):
            usages[name] = QueueUsage(self.queues[name], usages[self.queues[name].parent], total)
            if half_life := self.half_life(name):
                usages[name].past = self.queues[name].status.average_at(now, half_life)
        return root, usages
