"""Restate every site's constraints as resources, which a pod requests alike wherever it goes.

Most need no more than `<driver>/devices` and one resource for each ask, which only the sites have that could
meet it. Any other constraint is a resource of its own, of which the sites that it does not bind have plenty.
"""

from collections import defaultdict
from collections.abc import Mapping

from provisor.model.resources import CLAIM, DEVICES, Resources
from provisor.model.values import FrozenMap, digest_of_values
from provisor.policy.claims.constraints import Constraint, Fit
from provisor.policy.claims.sites import Layout, Site, Terms

PLENTY = 1000  # more pods than a node runs


class Columns:
    def __init__(self, terms: Terms, fits: Mapping[Site, Fit]) -> None:
        self._fits = fits
        self.needs: dict[str, dict[str, int]] = {name: self._least(name, terms) for name in terms.asks}
        # With the extended resources that the pod requests itself.
        self._whole = {
            name: Resources({need.resource: need.count for need in ask.needs if need.resource})
            + self.needs[name]
            for name, ask in terms.asks.items()
        }
        self._marked = {name for name, ask in terms.asks.items() if ask.has_claims or self._needs_mark(name)}
        self._own: dict[Site, dict[str, int]] = defaultdict(dict)
        self._weights: dict[str, FrozenMap[int]] = {}
        for site, fit in self._fits.items():
            for each in (each for each in fit.constraints if not self._is_implied(site, each)):
                column = f"{CLAIM}share [{digest_of_values(each.weights)}]"
                self._weights[column] = each.weights
                self._own[site][column] = min(each.room, self._own[site].get(column, each.room))
        for column, weights in self._weights.items():
            for name, weight in weights.items():
                self.needs[name][column] = weight
        for name in self._marked:
            self.needs[name][name] = 1

    def _least(self, name: str, terms: Terms) -> dict[str, int]:
        """The fewest devices of each driver that an ask's claims take, on any site."""
        found = [
            {
                resource: sum(
                    part.count
                    for part in fit.parts[name]
                    if not (part.resource or part.admin or part.devices & ~devices)
                )
                for resource, devices in site.layout.counted_by.items()
                if resource.endswith(DEVICES)
            }
            for site, fit in self._fits.items()
            if name in fit.parts
        ]
        least = Resources.of(
            {each: min(other.get(each, 0) for other in found) for each in (found or [{}])[0]}
        )
        same = (
            {terms.resource_of.get(each.removesuffix(DEVICES), ""): count} for each, count in least.items()
        )
        return {resource: count for resource, count in Resources.total([least, *same]).items() if resource}

    def _needs_mark(self, name: str) -> bool:
        """Whether the counts of extended resources alone would let an ask onto a site that cannot meet it."""

        def seems_to_fit(layout: Layout) -> bool:
            counts = {each: layout.counted_by.get(each, 0).bit_count() for each in self._whole[name]}
            return not self._whole[name].beyond(layout.plugins.at_least(counts))

        return any(
            name in fit.turns if name in fit.parts else seems_to_fit(site.layout)
            for site, fit in self._fits.items()
        )

    def _is_implied(self, site: Site, constraint: Constraint) -> bool:
        return any(
            site.left(resource) <= constraint.room
            and all(weight <= self._whole[name][resource] for name, weight in constraint.weights.items())
            for resource in (*site.layout.counted_by, *site.layout.plugins)
        )

    def room(self, site: Site) -> Mapping[str, int]:
        """What is free on a site, of each resource that counting adds or changes there."""
        met, layout = self._fits[site].parts, site.layout
        room = {resource: site.left(resource) for resource in layout.counted_by}
        room |= dict.fromkeys(self._marked.intersection(met), PLENTY)
        most_pods = layout.devices.bit_count() + sum(layout.plugins.values())
        for column, weights in self._weights.items():
            if heaviest := max((weight for name, weight in weights.items() if name in met), default=0):
                room[column] = self._own[site].get(column, heaviest * (most_pods or PLENTY))
        return room
