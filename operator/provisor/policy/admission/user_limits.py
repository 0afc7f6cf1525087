"""Limits on one namespace within a queue, after YARN's user-limit factor and minimum percent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil

from provisor.model.groups import Queue
from provisor.model.resources import Resources


def user_limit(queue: Queue, deserved: int, used: int, active_use: int, active_users: int, asked: int) -> int:
    """The most of one resource that a namespace may hold once it is given `asked` more.

    `used` is the queue's; `active_use` is that of the namespaces that are asking for more.
    """
    floor = Fraction(max(deserved, used + asked) * queue.min_user_percent, 100)
    limit = max(Fraction(active_use + asked, active_users), floor)
    return ceil(limit if queue.user_limit_factor is None else min(limit, deserved * queue.user_limit_factor))


def over_limit(
    queue: Queue,
    deserved: Mapping[str, int],
    used: Counter[str],
    own: Counter[str],
    rivals: Sequence[Counter[str]],
    size: Resources,
) -> tuple[str, ...]:
    """The resources in which a namespace that holds `own` may not have `size` more."""
    if not any(own.values()):
        return ()  # Its first group always goes, or a group above the limit would wait for ever.
    over = []
    for name, due in deserved.items():
        if asked := size[name]:
            # The namespace with the least is not held back for the others, or all could wait for each other.
            ahead = [each[name] for each in rivals] if any(each[name] < own[name] for each in rivals) else []
            active_use = own[name] + sum(ahead)
            if own[name] + asked > user_limit(queue, due, used[name], active_use, 1 + len(ahead), asked):
                over.append(name)
    return tuple(over)
