"""Evaluate the CEL selectors of device claims, with the functions that Kubernetes adds to the language."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from provisor.api.units import milli
from provisor.model.devices import Attribute, Evaluate, Slice
from provisor.model.errors import InvalidInput

_LONGEST = 10 * 1024  # as in Kubernetes
# The library bounds iterations, and not what a value may grow to when it is fed back into itself.
_GROWS = re.compile(r"\b(bind|map|replace|join|format)\s*\(")
_BINDS = re.compile(r"\b(?:bind|map|filter|all|exists|exists_one|optMap|optFlatMap)\s*\(\s*(\w+)\s*,")
_MOST_GROWTH, _MOST_REWRITES, _MOST_COPIES = 8, 2, 4096
_TEXT = re.compile(r"""(["'])([-a-z0-9.]{1,63})\1|\.\??([a-z0-9]{1,63})\b""")
_NUMBER = "(0|[1-9][0-9]{0,17})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([-0-9A-Za-z.]+))?(?:\+[-0-9A-Za-z.]+)?")
# The library takes no types of ours, so each value is a map with one of these keys.
_QUANTITY, _SEMVER = "<quantity>", "<semver>"
Tagged = dict[str, str]


@cache
def evaluator() -> Evaluate | None:
    """None where the extra `dra` is not installed."""
    return evaluate if find_spec("cel_expr_python") else None


@lru_cache(maxsize=131072)
def evaluate(expression: str, device: Slice) -> bool | str:
    """Whether a selector takes a device, or else why it fails. A device with no driver only checks it."""
    program = _compiled(expression)
    if isinstance(program, str):
        return program
    # A domain that a device lacks is an empty map, so each that the expression could name is filled in.
    domains = {found[2] or found[3] for found in _TEXT.finditer(expression)} | {device.driver}
    try:
        facts = {
            "driver": device.driver,
            "attributes": _by_domain(device.attributes, device.driver, domains),
            "capacity": _by_domain(device.capacity, device.driver, domains),
            "allowMultipleAllocations": False,
        }
        result = program.eval(data={"device": facts})
    except (RuntimeError, ValueError, OverflowError, TypeError) as error:
        if "budget exceeded" in str(error):
            return "is too costly: it takes over 10,000 iterations"
        return f"fails: {_cause(str(error))}" if device.driver else False
    try:
        verdict = result.value()
    except (RuntimeError, ValueError, OverflowError, TypeError):  # Such as an optional, which Python lacks.
        verdict = None
    if isinstance(verdict, bool) or not device.driver:
        return verdict is True
    if verdict is None or result.type().name() != "ERROR":
        return "gives neither true nor false"
    if missing := re.search(r'not found in map : "(.*)"', verdict):
        return f"reads {missing[1]}, which the device lacks (test for it with has() first)"
    return f"fails: {_cause(verdict)}"


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> Any:
    """The program, or why there is none."""
    if len(expression) > _LONGEST:
        return f"is too costly: it has over {_LONGEST:,} characters"
    growth = _GROWS.findall(expression)
    rewrites = sum(each in ("replace", "join") for each in growth)
    if len(growth) > _MOST_GROWTH or rewrites > _MOST_REWRITES or _copies(expression) > _MOST_COPIES:
        return "is too costly: it builds too many values from each other"
    try:
        return _environment().compile(expression)
    except (RuntimeError, ValueError, TypeError) as error:
        return f"does not compile: {_cause(str(error))}"


def _copies(expression: str) -> float:
    """How often a value might be repeated, if each variable were built from all uses of the one before."""
    words, copies = Counter(re.findall(r"(?<![\w.])\w+", expression)), 1.0
    for name, bound in Counter(_BINDS.findall(expression)).items():
        for _ in range(bound):
            copies *= max(1, words[name] / bound - 1)
    return copies


def _cause(message: str) -> str:
    first = message.partition("\n")[0]
    return re.sub(r"^([A-Z_]+: )+(<input>:\S+ )?| \(in container ''\)| \[[A-Z_]+\]$", "", first)[:200]


def _by_domain(listed: tuple[Attribute, ...], driver: str, domains: set[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {domain: {} for domain in domains}
    for each in listed:
        domain, _, name = each.name.rpartition("/")
        found.setdefault(domain or driver, {})[name] = _READERS[each.type](each.value)
    return found


def _quantity(text: str) -> Tagged:
    try:
        size = milli(text.removeprefix("-"))
    except InvalidInput:
        raise ValueError(f"{text!r} is not a quantity") from None
    return {_QUANTITY: str(-size if text.startswith("-") else size)}


def _semver(text: str, normalize: bool = False) -> Tagged:
    if normalize and (loose := re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(.*)", text)):
        text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + loose[4]
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text!r} is not a version like 1.2.3")
    return {_SEMVER: text.partition("+")[0]}


def is_version(text: str) -> bool:
    return bool(_VERSION.fullmatch(text))


_READERS: dict[str, Callable[[str], object]] = {
    "string": str,
    "int": int,
    "bool": "true".__eq__,
    "version": _semver,
    "quantity": _quantity,
}


def _thousandths(value: Tagged) -> int:
    if _QUANTITY not in value:
        raise ValueError("that is not a quantity")
    return int(value[_QUANTITY])


def _precedence(value: Tagged) -> tuple[Any, ...]:
    if not (found := _VERSION.fullmatch(value.get(_SEMVER, ""))):
        raise ValueError("that is not a version")
    labels = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in (found[4] or "").split(".")]
    return int(found[1]), int(found[2]), int(found[3]), not found[4], labels


def _compare(one: Tagged, other: Tagged) -> int:
    key: Callable[[Tagged], Any] = _thousandths if _QUANTITY in one else _precedence
    return int(key(one) > key(other)) - int(key(one) < key(other))


def _as_integer(value: Tagged) -> int:
    whole, rest = divmod(_thousandths(value), 1000)
    if rest or abs(whole) >= 2**63:
        raise ValueError("the quantity is no integer")
    return whole


def _sum(one: Tagged, other: Tagged | int, sign: int) -> Tagged:
    more = other * 1000 if isinstance(other, int) else _thousandths(other)
    return {_QUANTITY: str(_thousandths(one) + sign * more)}


def _succeeds(read: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*values: object) -> bool:
        try:
            read(*values)
        except ValueError:
            return False
        return True

    return attempt


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    text, number, truth = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    ours = cel.Type.Map(text, text)
    # Each with its result, its lists of parameters, and whether it is called on the first of them.
    table: dict[str, tuple[Callable[..., object], Any, list[list[Any]], bool]] = {
        "quantity": (_quantity, ours, [[text]], False),
        "isQuantity": (_succeeds(_quantity), truth, [[text]], False),
        "semver": (_semver, ours, [[text], [text, truth]], False),
        "isSemver": (_succeeds(_semver), truth, [[text], [text, truth]], False),
        "compareTo": (_compare, number, [[ours, ours]], True),
        "isGreaterThan": (lambda one, other: _compare(one, other) > 0, truth, [[ours, ours]], True),
        "isLessThan": (lambda one, other: _compare(one, other) < 0, truth, [[ours, ours]], True),
        "major": (lambda value: _precedence(value)[0], number, [[ours]], True),
        "minor": (lambda value: _precedence(value)[1], number, [[ours]], True),
        "patch": (lambda value: _precedence(value)[2], number, [[ours]], True),
        "asInteger": (_as_integer, number, [[ours]], True),
        "isInteger": (_succeeds(_as_integer), truth, [[ours]], True),
        "asApproximateFloat": (lambda value: _thousandths(value) / 1000, cel.Type.DOUBLE, [[ours]], True),
        "sign": (lambda value: _compare(value, _quantity("0")), number, [[ours]], True),
        "add": (lambda one, other: _sum(one, other, 1), ours, [[ours, ours], [ours, number]], True),
        "sub": (lambda one, other: _sum(one, other, -1), ours, [[ours, ours], [ours, number]], True),
    }
    functions = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}_{at}", return_type=result, parameters=each, is_member=member, impl=call)
                for at, each in enumerate(forms)
            ],
        )
        for name, (call, result, forms, member) in table.items()
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(text, cel.Type.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=functions,
    )
