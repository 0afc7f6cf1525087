"""All that a snapshot takes from the provider: instances, catalogs, and which Provisioners are Ready."""

from collections.abc import Callable, Iterable
from typing import Any

from provisor.cloud.provider import Clock, Provider
from provisor.cloud.readiness import Readiness
from provisor.cloud.tracker import Job, Tracker
from provisor.model.instances import Failure
from provisor.model.provisioners import Provisioner


class Monitor:
    """A Tracker and a Readiness that follow the same Provisioners. Only the jobs of `due` block."""

    def __init__(
        self,
        provider: Provider,
        clock: Clock,
        on_change: Callable[[], None] = lambda: None,
        *,
        on_call: Callable[[str, tuple[Failure, ...]], None] | None = None,
        read_only: bool = False,
    ) -> None:
        self.tracker = Tracker(provider, clock, on_change=on_change, on_call=on_call, read_only=read_only)
        self.readiness = Readiness(provider, clock, on_change)
        self._provisioners: list[Provisioner] = []

    def follow(self, provisioners: Iterable[Provisioner]) -> bool:
        """Keep up with these Provisioners and no others. Returns whether they differ from the last."""
        listed = sorted(provisioners, key=lambda provisioner: provisioner.name)
        if listed == self._provisioners:
            return False
        self._provisioners = listed
        self.tracker.follow(provisioner for provisioner in listed if not provisioner.problem)
        self.readiness.follow(listed)
        return True

    def loading(self) -> bool:
        """Whether the first listing, or the first answer for some Provisioner, is still to come."""
        view = self.tracker.view()
        unlisted = view.listed_at is None and not view.listing_failed
        return self.tracker.loading() or self.readiness.loading() or unlisted

    def snapshot_fields(self) -> dict[str, Any]:
        return {
            "cloud": self.tracker.view(),
            "catalogs": self.tracker.catalogs(),
            "provisioners": tuple(map(self.readiness.judged, self._provisioners)),
        }

    def due(self) -> list[Job]:
        """The calls to make now. Run each once, on any thread; none raises."""
        return [*self.tracker.due(), *self.readiness.due()]

    def wake_at(self) -> float:
        return min(self.tracker.wake_at(), self.readiness.wake_at())
