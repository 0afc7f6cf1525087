"""Everything that the pools may buy, as one table of offers, cheapest first. It is kept between calls."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import cached_property, partial
from itertools import product
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from provisor.model import keys
from provisor.model.catalog import KNOWN_BINS, Bins, Choice, InstanceType, Offering
from provisor.model.labels import Labels, Requirement, Taint
from provisor.model.plan import Pool
from provisor.model.resources import CPU, MEMORY, MICROS, NOTHING, is_extended, micros
from provisor.model.spot import slowdown
from provisor.model.values import FrozenMap
from provisor.solver.arrays import Numbering, amounts, classes, ints, to_bits
from provisor.solver.columns import NAME, Column, Index
from provisor.solver.kernels.tables import NONE, PLENTY, Bools, Floats, Ints
from provisor.solver.recent import Recent

_UNLAUNCHED = "<unlaunched>"  # the name of a machine that is not bought yet; no real node can have it
_DEAREST = 1e6  # per hour; it keeps sums of prices within 64 bits


class Listing:
    """A catalog by columns, with one row for each offering."""

    def __init__(self, types: tuple[InstanceType, ...]) -> None:
        self.types = types
        self.open_keys: dict[Hashable, frozenset[str]] = {}  # see `_open_keys`
        self.kinds = sorted(types, key=attrgetter("name"))
        self.offerings = [offering for kind in self.kinds for offering in kind.offerings]
        self.kind = np.repeat(np.arange(len(types)), ints([len(kind.offerings) for kind in self.kinds]))
        prices = np.array([each.price for each in self.offerings], float)
        self.price = np.rint(np.minimum(prices, _DEAREST) * MICROS).astype(np.int64)
        self.in_stock = np.array([each.available and each.remaining != 0 for each in self.offerings], bool)
        self._placed = any(map(attrgetter("labels"), self.offerings))
        self._columns: dict[str, Column] = {
            keys.ZONE: Column.of([each.zone for each in self.offerings]),
            keys.CAPACITY_TYPE: Column.of([each.capacity_type for each in self.offerings]),
            keys.INSTANCE_TYPE: Column(self.kind, [kind.name for kind in self.kinds]),
        }
        self._amounts: dict[tuple[str, str], Ints] = {}
        self._interrupted = any(map(attrgetter("interruption_rate"), self.offerings))

    def rate(self) -> Floats:
        """Each offering's interruptions per hour."""
        if not self._interrupted:
            return np.zeros(len(self.price))
        return np.where(self.sold_as(keys.SPOT), [each.interruption_rate for each in self.offerings], 0.0)

    def risk(self) -> Ints:
        """What interruptions add to each price."""
        rate, risk = self.rate(), np.zeros(len(self.price), np.int64)
        for row in np.flatnonzero(rate).tolist():
            risk[row] = round(self.price[row] * (slowdown(rate[row]) - 1))
        return risk

    @cached_property
    def by_name(self) -> dict[str, InstanceType]:
        return {kind.name: kind for kind in self.kinds}

    def sold_as(self, capacity_type: str) -> Bools:
        return self.stated(keys.CAPACITY_TYPE).passing(
            Requirement(keys.CAPACITY_TYPE, "In", (capacity_type,))
        )

    def reserved_devices(self) -> Ints:
        """1 for each reserved offering of a type that has accelerators."""
        found = self.sold_as(keys.RESERVED_CAPACITY).astype(np.int64)
        for row in np.flatnonzero(found).tolist():
            found[row] = any(map(is_extended, self.kinds[self.kind[row]].bought_for(NOTHING).capacity))
        return found

    def amount(self, field: str, name: str, default: int = 0) -> Ints:
        """One entry of a mapping of each offering's type."""
        if (field, name) not in self._amounts:
            by_kind = [each.get(name, default) for each in map(attrgetter(field), self.kinds)]
            self._amounts[field, name] = amounts(by_kind)[self.kind]
        return self._amounts[field, name]

    def stated(self, key: str) -> Column:
        """A label as the catalog gives it."""
        if key not in self._columns:
            column = Column.of([kind.labels.get(key) for kind in self.kinds]).take(self.kind)
            if self._placed:
                column = Column.of([each.labels.get(key) for each in self.offerings]).otherwise(column)
            self._columns[key] = column
        return self._columns[key]

    def rank(self, key: str) -> Ints:
        return self.stated(key).ranked()[0]

    def label(self, key: str, pool: str, own: Mapping[str, str]) -> Column:
        """A label as a node would have it; `model.template.node_labels` by columns."""
        fixed = {keys.PROVISIONER: pool, keys.HOSTNAME: _UNLAUNCHED, NAME: _UNLAUNCHED}
        if key in fixed:
            return Column(np.zeros(len(self.kind), np.int64), [fixed[key]])
        column, default = self.stated(key), own.get(key, "linux" if key == keys.OS else None)
        if default is not None:
            return Column(column.codes, [default if value is None else value for value in column.values])
        return column.otherwise(self.label(keys.ALIASES[key], pool, own)) if key in keys.ALIASES else column


# By the id of their types, since hashing a catalog costs about as much as encoding it. A listing lives
# only for as long as a market that is made of it.
_LISTINGS: WeakValueDictionary[int, Listing] = WeakValueDictionary()


def _listing(types: tuple[InstanceType, ...]) -> Listing:
    return _LISTINGS.get(id(types)) or _LISTINGS.setdefault(id(types), Listing(types))


class PoolTerms(NamedTuple):
    """What of a pool decides its offers."""

    name: str
    listing: Listing
    requirements: tuple[Requirement, ...]
    labels: Labels
    taints: tuple[Taint, ...]
    weight: int
    overhead: float
    discount: float
    caps_spot_pools: bool

    def open_labels(self) -> dict[str, list[str]]:
        """The labels that are left to the solver, with the values that each may take."""
        return {
            rule.key: [
                value
                for value in sorted(set(rule.values))
                if all(other.allows(value) for other in self.requirements if other.key == rule.key)
            ]
            for rule in self.requirements
            if rule.operator == "In" and not any(self.listing.label(rule.key, self.name, self.labels).values)
        }

    def passing(self, rule: Requirement, chosen: Labels) -> Bools:
        return self.listing.label(rule.key, self.name, {**chosen, **self.labels}).passing(rule)


class Variant(NamedTuple):
    """The offers of one pool with one choice of its open labels."""

    pool: int
    terms: PoolTerms
    chosen: Labels
    rows: Ints  # of the listing


def _label(variants: list[Variant], order: Ints, key: str) -> Column:
    return Column.joined(
        terms.listing.label(key, terms.name, {**chosen, **terms.labels}).take(rows)
        for _, terms, chosen, rows in variants
    ).take(order)


class Market:
    """Nothing in it refers back to it, so its memory is freed without waiting for a collection."""

    def __init__(self, pool_terms: tuple[PoolTerms, ...], asked: frozenset[str]) -> None:
        self.pool_terms = pool_terms
        self.variants = [each for pool in range(len(pool_terms)) for each in self._variants(pool, asked)]
        self.size = sum(len(each.rows) for each in self.variants)
        self._order = np.arange(self.size)
        self._gathered: dict[tuple[str, str], Ints] = {}
        variant = np.repeat(np.arange(len(self.variants)), ints([len(each.rows) for each in self.variants]))
        price = self._gather(lambda listing: listing.price)
        overheads = [micros(min(each.terms.overhead, _DEAREST)) for each in self.variants]
        cost = price + self._gather(methodcaller("risk")) + ints(overheads)[variant]
        if any(discounts := [each.terms.discount for each in self.variants]):
            on_demand = self._gather(methodcaller("sold_as", keys.ON_DEMAND))
            cost -= (price * on_demand * np.array(discounts)[variant]).astype(np.int64)
        # Ties are broken by names, so that the order of the input has no say.
        ranks = [self._gather(methodcaller("rank", key)) for key in (keys.CAPACITY_TYPE, keys.ZONE)]
        sizes = [-self.amount("allocatable", name) for name in (MEMORY, CPU)]
        self._order = np.lexsort((*ranks, self._gather(attrgetter("kind")), variant, *sizes, cost))
        del ranks, sizes  # A market may have a million offers.
        self._gathered = {key: values[self._order] for key, values in self._gathered.items()}
        self.variant, self.price, self.cost = variant[self._order], price[self._order], cost[self._order]
        self.row = np.concatenate([ints([]), *(each.rows for each in self.variants)])[self._order]
        self.pool = ints([each.pool for each in self.variants])[self.variant]
        self.weight = ints([each.weight for each in pool_terms])[self.pool]
        self.of_pool = [to_bits(self.pool == pool) for pool in range(len(pool_terms))]
        self.index = Index(self.size, partial(_label, self.variants, self._order))
        self.pruned = Recent[Any](most=64, most_size=500_000)  # see `pruning.prune`
        self._choices: dict[int, Choice] = {}
        self._bins: dict[str, dict[Bins | None, int]] = {}

    def _variants(self, pool: int, asked: frozenset[str]) -> Iterator[Variant]:
        terms = self.pool_terms[pool]
        free = {key: values if key in asked else values[:1] for key, values in terms.open_labels().items()}
        for values in product(*free.values()):
            chosen = FrozenMap(zip(free, values, strict=True))
            allowed = terms.listing.in_stock
            for rule in terms.requirements:
                allowed = allowed & terms.passing(rule, chosen)
            yield Variant(pool, terms, chosen, np.flatnonzero(allowed))

    def _gather(self, read: Callable[[Listing], Ints]) -> Ints:
        whole = {listing: read(listing) for listing in {terms.listing for terms in self.pool_terms}}
        parts = [whole[each.terms.listing][each.rows] for each in self.variants]
        return np.concatenate([ints([]), *parts])[self._order]

    def amount(self, field: str, name: str) -> Ints:
        """Each offer's capacity, allocatable or attach limit of one name."""
        if (field, name) not in self._gathered:
            default = PLENTY if field == "attach_limits" else 0
            self._gathered[field, name] = self._gather(lambda listing: listing.amount(field, name, default))
        return self._gathered[field, name]

    def bins(self, name: str) -> dict[Bins | None, int]:
        """The offers that have the resource, by how it is divided on them."""
        if name not in self._bins:
            found, known = Numbering[Bins | None](), KNOWN_BINS.get(name)
            codes = self._gather(
                lambda listing: ints([found[each.bins.get(name, known)] for each in listing.kinds])[
                    listing.kind
                ]
            )
            present = self.amount("allocatable", name) > 0
            self._bins[name] = {bins: to_bits(present & (codes == code)) for bins, code in found.items()}
        return self._bins[name]

    def choice(self, offer: int) -> Choice:
        if offer not in self._choices:
            listing, row = self.variants[self.variant.item(offer)].terms.listing, self.row.item(offer)
            offering, kind = listing.offerings[row], listing.kinds[listing.kind.item(row)]
            self._choices[offer] = Choice(
                kind.name, offering.zone, offering.capacity_type, offering.price, offering.reservation
            )
        return self._choices[offer]

    def sold_as(self, capacity_type: str) -> Bools:
        if (key := ("sold as", capacity_type)) not in self._gathered:
            self._gathered[key] = self._gather(methodcaller("sold_as", capacity_type))
        return self._gathered[key].astype(bool)

    @cached_property
    def rate(self) -> Floats:
        """Each offer's interruptions per hour."""
        return self._gather(methodcaller("rate")).astype(float)

    @cached_property
    def reserved_devices(self) -> Bools:
        return self._gather(methodcaller("reserved_devices")).astype(bool)

    @cached_property
    def twins(self) -> Ints:
        """For each offer the next that differs from it only in its zone and price, in a ring."""
        kind = self._gather(attrgetter("kind"))
        family = classes(
            [self.variant, kind, self._gather(methodcaller("rank", keys.CAPACITY_TYPE))], self.size
        )
        order = np.argsort(family, kind="stable")
        following = np.roll(order, -1)
        following[np.diff(family[order], append=NONE) != 0] = order[np.diff(family[order], prepend=NONE) != 0]
        twins = np.empty(self.size, np.int64)
        twins[order] = following
        return twins

    @cached_property
    def stock(self) -> tuple[Ints, Ints]:
        """Each offer's supply, and how large those are. Pools that list one offering share its supply."""
        remaining = self._gather(lambda listing: amounts([each.remaining or 0 for each in listing.offerings]))
        stock, supplies = np.full(self.size, NONE), Numbering[Choice]()
        scarce = np.flatnonzero(remaining)
        stock[scarce] = [supplies[self.choice(offer)] for offer in scarce.tolist()]
        supply = np.full(len(supplies), PLENTY)
        np.minimum.at(supply, stock[scarce], remaining[scarce])
        # Under a cap on spot pools every spot offer can run out. `LimitTable` says when.
        capped = np.array([each.caps_spot_pools for each in self.pool_terms], bool)[self.pool]
        if len(offers := np.flatnonzero(capped & (stock == NONE) & self.sold_as(keys.SPOT))):
            own = classes([self.pool[offers], self.row[offers]], len(offers))
            stock[offers], supply = len(supply) + own, np.append(supply, np.full(own.max() + 1, PLENTY))
        return stock, supply


_NO_MARKET = Market((), frozenset())
# A decision solves on a few markets: as offered, with everything in stock, with what is avoided, and at the
# discounts that stand for a savings plan.
_MARKETS = Recent[Market](most=12, most_size=1_500_000)


def _open_keys(terms: PoolTerms) -> frozenset[str]:
    known, key = terms.listing.open_keys, (terms.name, terms.requirements, terms.labels)
    if key not in known:
        known[key] = frozenset(terms.open_labels())
    return known[key]


def terms_of(pool: Pool) -> PoolTerms:
    owner, template = pool.provisioner, pool.provisioner.template
    listing = _listing(pool.types)
    return PoolTerms(
        owner.name,
        listing,
        owner.requirements,
        template.labels,
        template.taints,
        owner.weight,
        owner.machine_overhead,
        pool.discount,
        pool.spot_pool_cpu is not None,
    )


def offering_of(pool: Pool, choice: Choice) -> tuple[InstanceType, Offering]:
    kind = _listing(pool.types).by_name[choice.instance_type]
    offering = kind.offering(choice.zone, choice.capacity_type, choice.reservation)
    assert offering is not None
    return kind, offering


def market_of(pools: Collection[Pool], keys_in_use: Callable[[], set[str]]) -> Market:
    """`keys_in_use` names the node labels that rules read. Other open labels just take their first value."""
    pool_terms = tuple(map(terms_of, pools))
    undecided = frozenset[str]().union(*map(_open_keys, pool_terms))
    asked = undecided & keys_in_use() if undecided else undecided
    if not pool_terms:
        return _NO_MARKET
    size = sum(len(terms.listing.kind) for terms in pool_terms)
    return _MARKETS.get((pool_terms, asked), size, lambda: Market(pool_terms, asked))
