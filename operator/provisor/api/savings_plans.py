"""The flag `--savings-plan`."""

import re

from provisor.api import units
from provisor.model.billing import SavingsPlan
from provisor.model.errors import InvalidInput


def read_savings_plan(text: str) -> SavingsPlan:
    fix = "write the commitment per hour and its discount, as in 7:30%"
    found = re.fullmatch(
        r"\$?([0-9]{0,9}\.?[0-9]{1,9}):([0-9]{1,2}(?:\.[0-9]{1,6})?)%", "".join(text.split())
    )
    if not found or not float(found[1]):
        cause = f"{units.quoted(text)} is not an amount above 0 and a percentage below 100"
        raise InvalidInput(field="--savings-plan", cause=cause, fix=fix)
    return SavingsPlan(float(found[1]), float(found[2]))
