from nextpick.data.events import DAY, HOUR, to_iso


def sources(site, **query):
    return [(item.id, *item.paths) for item in site.recommend(scenario="trending", **query).items]


def test_trending_has_live_rises_then_those_of_the_log_and_then_popular_items(log):
    for days_ago in (0, 10, 20, 30, 40):
        log.add("steady", days_ago, 20, type="view")
    log.add("rose", 1, 8, type="view")
    log.add("quiet", 20, 4, type="view")
    log.add("pushed", 30, 3, type="view")
    for _ in range(30):
        log.add("pushed", 0, user="fan", type="view")
    site = log.serve()
    from_log = [("rose", "trending"), ("steady", "popular")]
    assert sources(site, k=2) == from_log

    site.send(*[{"user": "fan", "item": "pushed"}] * 30)
    assert sources(site, k=2) == from_log
    site.send(*({"user": f"v{n}", "item": "steady"} for n in range(6)))
    site.send(*({"user": f"v{n}", "item": "quiet"} for n in range(4)))
    assert sources(site, k=3) == [("quiet", "trending"), *from_log]
    site.now += 2 * DAY
    assert sources(site, k=2) == from_log


def test_new_arrivals_follow_edits_and_skip_what_is_undated_or_still_to_come(log):
    for days_ago, item in enumerate(["last", "middle", "first"]):
        log.add(item, days_ago, 3)
        log.add(item, 0, 1)
    site = log.serve({"undated": ("a", 1)})

    def arrivals(**query):
        return site.ids(scenario="new_arrivals", **query)

    assert arrivals() == ["last", "middle", "first"]
    site.put({"id": "added"}, {"id": "announced", "published": to_iso(site.now + DAY)})
    site.now += HOUR
    site.put({"id": "added later"})
    site.patch({"id": "last", "published": "2001-01-01T00:00:00Z"})
    site.now += HOUR
    site.send(*({"user": f"v{n}", "item": "added"} for n in range(3)))
    assert arrivals() == ["added later", "added", "middle", "first", "last"]
    assert arrivals(k=3) == ["added later", "added", "middle"]
    assert arrivals(max_age_days=1) == ["added later", "added"]

    site.now += DAY
    site.send(*({"user": f"v{n}", "item": "only in events"} for n in range(3)))
    site.now += HOUR
    assert arrivals(k=2) == ["only in events", "announced"]
