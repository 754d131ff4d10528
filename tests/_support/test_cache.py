from runlens_stream._support.cache import LruCache


def test_the_least_recently_used_go_first_and_the_newest_always_stays():
    evicted = []
    cache = LruCache(10, evicted.append)
    for key in "abc":
        cache.put(key, key.upper(), 3)
    cache.get("a")
    cache.put("c", "C", 4)
    assert (list(cache), evicted) == (["b", "a", "c"], [])
    cache["d"] = "D"
    assert (list(cache), evicted) == (["a", "c", "d"], ["B"])
    cache.put("e", "E", 100)
    assert (cache.items(), cache.pop("e"), cache.pop("e")) == ([("e", "E")], "E", None)
