from functools import partial

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from provisor.api.entries import NODE
from provisor.controller.cache import Cache
from provisor.kube import kinds


def node(name, version, uid="uid"):
    return msgspec.Raw(
        msgspec.json.encode({"metadata": {"name": name, "uid": uid, "resourceVersion": str(version)}})
    )


def new_cache(*items, version=1):
    cache = Cache(lambda: None)
    cache.listed(kinds.NODE, list(items), str(version))
    return cache


def shown(cache):
    cache.absorb()
    return {entry.name: int(entry.version) for entry in cache.store.entries(NODE)}


def test_a_write_counts_before_the_watch_shows_it_and_an_older_event_does_not_undo_it():
    cache = new_cache(node("a", 1))
    cache.answered(kinds.NODE, node("a", 5))
    cache.watched(kinds.NODE, node("a", 3))
    assert shown(cache) == {"a": 5}
    cache.watched(kinds.NODE, node("a", 5))
    assert cache.absorb() == []
    cache.watched(kinds.NODE, node("a", 6))
    assert shown(cache) == {"a": 6}


def test_a_late_answer_does_not_revive_what_the_watch_saw_go():
    cache = new_cache()
    cache.watched(kinds.NODE, node("a", 2))
    cache.watched(kinds.NODE, node("a", 3), removed=True)
    cache.answered(kinds.NODE, node("a", 2))
    assert shown(cache) == {}


def test_a_listing_drops_our_creation_only_if_it_was_made_after_it():
    cache = new_cache()
    cache.answered(kinds.NODE, node("ours", 5))
    cache.listed(kinds.NODE, [], "4")
    assert shown(cache) == {"ours": 5}
    cache.listed(kinds.NODE, [], "6")
    assert shown(cache) == {}


def test_what_we_deleted_is_gone_at_once_and_a_namesake_is_not():
    cache = new_cache(node("a", 1), node("b", 1, uid="new"))
    cache.missing(kinds.NODE, "", "a", "uid")
    cache.missing(kinds.NODE, "", "b", "old")
    assert shown(cache) == {"b": 1}


@given(
    st.lists(
        st.tuples(st.sampled_from(["ours", "theirs", "delete", "deliver", "relist"]), st.sampled_from("ab"))
    )
)
def test_it_never_falls_behind_our_writes_and_ends_equal_to_the_server(steps):
    cache, server, on_the_way, ours = new_cache(), {}, [], {}
    for version, (step, name) in enumerate(steps, 2):
        if step in ("ours", "theirs"):
            server[name] = version
            on_the_way.append(partial(cache.watched, kinds.NODE, node(name, version)))
            if step == "ours":
                ours[name] = version
                cache.answered(kinds.NODE, node(name, version))
        elif step == "delete" and server.pop(name, None):
            ours.pop(name, None)
            on_the_way.append(partial(cache.watched, kinds.NODE, node(name, version), removed=True))
        elif step == "relist":
            items = [node(*each) for each in server.items()]
            on_the_way = [partial(cache.listed, kinds.NODE, items, str(version))]
        elif step == "deliver" and on_the_way:
            on_the_way.pop(0)()
        assert all(shown(cache).get(name, 0) >= version for name, version in ours.items())
    for deliver in on_the_way:
        deliver()
    assert shown(cache) == server
