"""Read overcommit factors, from flags or from Volcano's plugin arguments."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import isfinite

from provisor.model.errors import InvalidInput
from provisor.model.values import FrozenMap
from provisor.policy.admission.overcommit import DEFAULT_FACTOR, Factors

ARGUMENT = "overcommit-factor"
_NUMBER = re.compile(r"[+-]?([0-9]{1,18}\.?[0-9]{0,18}|\.[0-9]{1,18})([eE][+-]?[0-9]{1,2})?")


def read_factors(arguments: Mapping[str, object]) -> Factors:
    """From `overcommit-factor` and `overcommit-factor.<resource>`. What is no number is ignored."""
    factors, warnings = {}, []
    for key, value in arguments.items():
        head, _, resource = key.partition(".")
        if head != ARGUMENT:
            continue
        if isinstance(value, bool) or not isinstance(value, int | float | Fraction) or not isfinite(value):
            warnings.append(f"{key} is {value!r}, which is not a number, and is ignored")
        elif value < 1:
            warnings.append(f"{key} is {float(value):g}, which is below 1, so 1.2 is used")
            factors[resource] = DEFAULT_FACTOR
        else:
            factors[resource] = Fraction(str(value))  # as it was written, not as the nearest double
    return Factors(factors.pop("", DEFAULT_FACTOR), FrozenMap(factors), tuple(warnings))


def parse_factors(options: Iterable[str]) -> Factors:
    """From the values of a repeated flag: `1.2` or `memory=1.0`. The last for each resource counts."""
    arguments = {}
    for option in options:
        resource, equals, number = (part.strip() for part in option.rpartition("="))
        if not _NUMBER.fullmatch(number) or (equals and not resource):
            raise InvalidInput(
                field=f"--{ARGUMENT}",
                cause=f"{option!r} is not a factor",
                fix="write a number, as in 1.2, or RESOURCE=NUMBER, as in memory=1.0",
            )
        arguments[f"{ARGUMENT}.{resource}" if resource else ARGUMENT] = Fraction(number)
    return read_factors(arguments)
