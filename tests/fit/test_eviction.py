"""The choice of evictions, against a search of every subset."""

import random
from itertools import combinations

from club.fit.choice import GpuAfterStop
from club.fit.eviction import choose_evictions
from club.fit.placement import VramRequest
from club.fit.tenants import Tenant
from club.rig.cards import Card, Holder

TOTAL_MIB = 24000


def card_with(claims):
    """Each tenant holds nine tenths of its claim."""
    tenants = [
        Tenant(str(pid), {"GPU": mib}, pids=frozenset([pid]), held_mib={"GPU": mib * 9 // 10})
        for pid, mib in enumerate(claims)
    ]
    holders = tuple(Holder(pid, tenant.held_mib["GPU"]) for pid, tenant in enumerate(tenants))
    card = Card(0, "GPU", "any", TOTAL_MIB, TOTAL_MIB - sum(holder.mib for holder in holders), holders)
    return GpuAfterStop(card, neighbours=tuple(tenants))


def test_it_evicts_as_few_as_will_do_and_of_those_the_least_recently_used():
    chance = random.Random(1)
    sizes = set()
    for _ in range(300):
        claims = [chance.randint(300, 3400) for _ in range(7)]
        gpu = card_with(claims)
        candidates = chance.sample(gpu.neighbours, chance.randint(1, 7))
        need_mib = chance.randint(5000, 22000)
        missing_mib = need_mib + sum(claims) - TOTAL_MIB
        subsets = (subset for count in range(8) for subset in combinations(candidates, count))
        enough = (subset for subset in subsets if sum(each.claim_mib["GPU"] for each in subset) >= missing_mib)
        best = list(next(enough, candidates))
        assert choose_evictions(VramRequest("new", ["auto"], 1, need_mib), [gpu], [candidates]) == best
        sizes.add(len(best))
    assert sizes >= set(range(6))


def test_many_tenants_take_no_search_of_subsets():
    gpu = card_with([300] * 70)
    evicted = choose_evictions(VramRequest("new", ["auto"], 1, 15000), [gpu], [gpu.neighbours])
    assert evicted == list(gpu.neighbours[:40])
