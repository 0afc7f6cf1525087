"""Why something was refused or left alone. Events, status, `plan` and `explain` all show the same one."""

from provisor.model.values import Value


class Reason(Value, frozen=True):
    code: str  # CamelCase, as in an event or a condition: NoFit, LimitReached, Unmodelled ...
    message: str

    def __str__(self) -> str:
        return self.message
