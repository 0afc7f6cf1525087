"""Small random problems with reservations, spot and savings plans, and their exact optima."""

import random
from collections import Counter
from functools import cache

from provisor.model import keys
from provisor.model.billing import Spend
from provisor.model.catalog import Choice, Offering
from provisor.model.resources import Resources
from tests.builders import instance_type, pod, problem, provisioner


def sold(name="m", cpu=4, on_demand=1.0, spot=0.4, reserved=0, zones="a", rate=0.0, gpu=0, **reservation):
    """A type with the given prices in each zone, and `reserved` machines in the first."""
    prices = {keys.ON_DEMAND: on_demand, keys.SPOT: spot}
    offerings = [
        Offering(zone, kind, price, interruption_rate=rate * (kind == keys.SPOT))
        for zone in zones
        for kind, price in prices.items()
        if price
    ]
    if reserved:
        offerings.append(Offering(zones[0], keys.RESERVED_CAPACITY, remaining=reserved, **reservation))
    return instance_type(name, cpu, 4 * cpu, 0, gpu, offerings=offerings)


def random_market(seed, *, most_pods=6, **fields):
    """Fields are those of the Provisioner."""
    draw, types = random.Random(seed), []
    for cpu in draw.sample([2, 4, 6, 8, 16], draw.randint(1, 3)):
        price = round(cpu * draw.uniform(0.2, 0.3), 3)
        spot = round(price * draw.uniform(0.25, 0.9), 3) * (draw.random() < 0.85)
        types.append(
            sold(f"c{cpu}", cpu, price, spot, draw.choice([0, 0, 0, 1, 2]), draw.choice(["a", "ab"]))
        )
    largest = max(kind.capacity["cpu"] for kind in types) // 1000
    demand = [
        pod(
            f"p-{n}",
            draw.randint(1, largest),
            node_selector={keys.CAPACITY_TYPE: keys.ON_DEMAND} if draw.random() < 0.2 else {},
        )
        for n in range(draw.randint(2, most_pods))
    ]
    whole = sum(each.spec.requests["cpu"] for each in demand) / 1000 * 0.25
    return problem(demand, types, provisioner(**fields), covered=round(whole * draw.uniform(0.05, 1.3), 3))


def lowest_bill(question, covered):
    """Over every way to share the pods among machines, and to buy each."""
    offers = [(kind, each) for kind in question.pools[0].types for each in kind.offerings if each.zone == "a"]

    @cache
    def outcomes(left):
        """What these pods can be bought for, each with the reservations that it takes."""
        if not left:
            return {(Spend(), ())}
        found, (first, *others) = set(), left
        for bits in range(1 << len(others)):
            share = [first, *(each for at, each in enumerate(others) if bits >> at & 1)]
            need = Resources.total(each.spec.requests for each in share)
            for kind, offering in offers:
                allowed = all(
                    each.spec.selects({keys.CAPACITY_TYPE: offering.capacity_type}, "") for each in share
                )
                if not allowed or need.beyond(kind.allocatable):
                    continue
                own = Spend.of([Choice(kind.name, "a", offering.capacity_type, offering.price)])
                for spend, taken in outcomes(tuple(each for each in others if each not in share)):
                    taken = tuple(sorted([*taken, *[kind.name] * bool(offering.remaining)]))
                    if Counter(taken)[kind.name] <= (offering.remaining or len(taken)):
                        found.add((spend + own, taken))
        return found

    return min(spend.beyond(covered) for spend, _ in outcomes(question.pods))
