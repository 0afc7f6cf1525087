"""The text of `provisor explain`."""

from provisor.analysis.explain import Explanation
from provisor.model.plan import Funnel
from provisor.report.text import counted, money, printable


def describe(subject: str, explanation: Explanation) -> str:
    """The last line is the reason alone, as the object's event has it."""
    lines = [f"{subject}: {explanation.reason.code}", *(f"  {fact}" for fact in explanation.facts)]
    for funnel in explanation.funnels:
        lines += _funnel(funnel)
    return "\n".join(map(printable, [*lines, explanation.reason.message]))


def _funnel(funnel: Funnel) -> list[str]:
    width = len(f"{funnel.offerings:,}") + 1
    lines = [f"  Provisioner {funnel.provisioner}: {counted(funnel.offerings, 'offering')}"]
    lines += [f"    {-step.removed:>{width},}  {step.rule}" for step in funnel.steps]
    left = f"    {funnel.left:>{width},}  left"
    if best := funnel.cheapest:
        place = f"{best.instance_type}, {best.zone}, {best.capacity_type}"
        left += f"; the cheapest is {place}, at {money(best.price)} per hour"
    return [*lines, left, *([f"    {funnel.hint}"] if funnel.hint else [])]
