"""What is known of our instances, from listings that lag and from the answers to our own calls."""

from collections.abc import Iterable

from msgspec.structs import replace

from provisor.model.instances import Instance, InstanceState


class Ledger:
    """Each method returns whether `instances` changed. Not thread-safe."""

    def __init__(self) -> None:
        self.instances: dict[str, Instance] = {}
        self.listed_at: float | None = None
        self._heard: dict[str, float] = {}  # when a launch or a termination was answered, by instance
        self._off_by: dict[str, float] = {}  # when each that is shutting down is taken to have stopped

    def is_live(self, instance_id: str) -> bool:
        known = self.instances.get(instance_id)
        return known is not None and known.state != InstanceState.TERMINATED

    def launched(self, instances: Iterable[Instance], now: float) -> bool:
        # A repeated answer describes the launch, and must not revive what has ended since.
        new = {each.id: each for each in instances if each.id not in self.instances}
        self.instances |= new
        self._heard |= dict.fromkeys(new, now)
        return bool(new)

    def terminated(self, ids: Iterable[str], now: float, shutdown: float = 0.0) -> bool:
        live = [each for each in ids if self.is_live(each)]
        for each in live:
            self.instances[each] = replace(
                self.instances[each], state=InstanceState.TERMINATED, shutting_down=shutdown > 0
            )
            self._heard[each], self._off_by[each] = now, now + shutdown
        return bool(live)

    def listed(
        self, listing: Iterable[Instance], began: float, visibility: float, shutdown: float = 0.0
    ) -> bool:
        """Take a complete listing, except where it may be too early to show what we know."""
        merged = {each.id: each for each in listing}
        horizon = began - visibility
        self._heard = {each: at for each, at in self._heard.items() if at >= horizon}
        for each, known in self.instances.items():
            recent = each in self._heard or known.launched_at >= horizon
            lags = each in merged and merged[each].state != InstanceState.TERMINATED == known.state
            if recent and (each not in merged or lags):
                merged[each] = known
        stopping = [each for each in merged.values() if each.shutting_down]
        self._off_by = {each.id: self._off_by.get(each.id, began + shutdown) for each in stopping}
        merged |= {e.id: replace(e, shutting_down=False) for e in stopping if began >= self._off_by[e.id]}
        changed = self.listed_at is None or merged != self.instances
        self.instances, self.listed_at = merged, began
        return changed
