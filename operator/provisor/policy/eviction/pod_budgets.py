"""Which PodDisruptionBudgets the Eviction API would consult for a pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from provisor.model.cluster import PodBudget
from provisor.model.labels import SelectorIndex
from provisor.model.pods import Pod


class PodBudgets:
    def __init__(self, budgets: Iterable[PodBudget]) -> None:
        self._by_namespace: dict[str, SelectorIndex[PodBudget]] = defaultdict(SelectorIndex)
        for budget in budgets:
            if budget.selector:
                self._by_namespace[budget.namespace].add(budget.selector, budget)

    def selects(self, pod: Pod) -> bool:
        """Whether some budget will cover a pod once it runs."""
        return pod.namespace in self._by_namespace and bool(
            self._by_namespace[pod.namespace].matching(pod.labels)
        )

    def covering(self, pod: Pod) -> list[PodBudget]:
        """The budgets that evicting a pod would draw on."""
        if pod.namespace not in self._by_namespace or pod.phase == "Pending":
            return []
        budgets = self._by_namespace[pod.namespace].matching(pod.labels)
        exempt = not pod.ready and len(budgets) == 1 and (budgets[0].evicts_unhealthy or budgets[0].healthy)
        return [] if exempt else budgets

    def allowed(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those of the pods that may be evicted together, the earlier first."""
        spent: Counter[PodBudget] = Counter()
        allowed = []
        for pod in pods:
            budgets = self.covering(pod)
            if all(spent[budget] < budget.allowed for budget in budgets):
                spent.update(budgets)
                allowed.append(pod)
        return allowed
