"""Label selectors and node selector terms."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, cast

from provisor.api.wire import Wire, one_of
from provisor.model.errors import InvalidInput
from provisor.model.labels import NodeTerm, Operator, Requirement, Selector
from provisor.model.values import EMPTY

A = TypeVar("A")
B = TypeVar("B")
_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_SET_OPERATORS, "Gt", "Lt")


class Expression(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = EMPTY
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


def each_of(items: Iterable[A], read: Callable[[A], B], field: str) -> tuple[B, ...]:
    """Read every item of a list, naming the one that is wrong."""
    values = []
    for index, item in enumerate(items):
        try:
            values.append(read(item))
        except InvalidInput as error:
            raise error.within(field=f"{field}[{index}]") from None
    return tuple(values)


def _requirement(expression: Expression, operators: tuple[str, ...]) -> Requirement:
    operator, values = expression.operator, expression.values
    one_of(operator, operators, "operator")
    if operator in ("In", "NotIn") and not values:
        raise InvalidInput(field="values", cause=f"{operator} has no values", fix="list at least one")
    if operator in ("Exists", "DoesNotExist") and values:
        raise InvalidInput(field="values", cause=f"{operator} takes no values", fix="remove them, or use In")
    if operator in ("Gt", "Lt") and len(values) != 1:
        # The API server accepts a value that is no number. Its term then matches no node.
        cause = f"{operator} needs exactly one whole number"
        raise InvalidInput(field="values", cause=cause, fix='write it like ["4"]')
    return Requirement(expression.key, cast(Operator, operator), tuple(sorted(set(values))))


def _ordered(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Selectors that mean the same become equal, however they were written."""
    return tuple(sorted(set(requirements), key=lambda each: (each.key, each.operator, each.values)))


def read_selector(
    selector: LabelSelector | None,
    field: str,
    same: Mapping[str, str] | None = None,
    different: Mapping[str, str] | None = None,
) -> Selector | None:
    """`same` and `different` are the pod's own values for matchLabelKeys and mismatchLabelKeys."""
    if selector is None:
        return None
    expressions = each_of(
        selector.match_expressions,
        lambda each: _requirement(each, _SET_OPERATORS),
        f"{field}.matchExpressions",
    )
    equal = [*selector.match_labels.items(), *(same or {}).items()]
    return Selector(
        _ordered(
            [
                *expressions,
                *(Requirement(key, "In", (value,)) for key, value in equal),
                *(Requirement(key, "NotIn", (value,)) for key, value in (different or {}).items()),
            ]
        )
    )


def _field_requirement(expression: Expression) -> Requirement:
    one_of(expression.key, ("metadata.name",), "key")
    return _requirement(expression, ("In", "NotIn"))


def read_node_term(term: NodeSelectorTerm) -> NodeTerm:
    labels = each_of(
        term.match_expressions, lambda each: _requirement(each, _NODE_OPERATORS), "matchExpressions"
    )
    return NodeTerm(_ordered(labels), _ordered(each_of(term.match_fields, _field_requirement, "matchFields")))


def read_node_terms(selector: NodeSelector | None, field: str) -> tuple[NodeTerm, ...]:
    if selector is None:
        return ()
    field = f"{field}.nodeSelectorTerms"
    if not selector.node_selector_terms:
        raise InvalidInput(field=field, cause="it has no terms", fix="add one, or remove the rule")
    return each_of(selector.node_selector_terms, read_node_term, field)
