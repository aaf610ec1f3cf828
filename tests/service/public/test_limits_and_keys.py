"""The public key's rate limits, the addresses that they count, and its settings."""

import pytest

import nextpick
from nextpick.config.auth import ApiKeys
from nextpick.config.public import PublicSettings
from nextpick.data.visitors import VISITOR_PREFIX
from nextpick.settings_loader import load_settings
from nextpick.users.tokens import read_token
from nextpick_service.http.auth import ApiKeyCheck
from nextpick_service.public import rate_limits
from nextpick_service.public.addresses import AddressFinder
from nextpick_service.public.rate_limits import RateLimits
from nextpick_service.public.refusals import RefusedRequestError

KEY = "0123456789" * 4


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def is_allowed(action, *arguments):
    try:
        action(*arguments)
    except RefusedRequestError:
        return False
    return True


@pytest.mark.parametrize(
    ("peer", "headers", "expected"),
    [
        ("203.0.113.5", ["198.51.100.1"], "203.0.113.5"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("10.0.0.1", ["198.51.100.1, 203.0.113.5, 10.0.0.2"], "203.0.113.5"),
        ("10.0.0.1", ["198.51.100.1", "203.0.113.5:4711"], "203.0.113.5"),
        ("10.0.0.1", ["198.51.100.1, unknown"], "10.0.0.1"),
        ("::ffff:10.0.0.1", ["::ffff:203.0.113.5"], "203.0.113.5"),
        ("10.0.0.1", ["[2001:db8:1:2:3:4:5:6]:443"], "2001:db8:1:2::/64"),
    ],
)
def test_only_what_trusted_proxies_wrote_names_the_address(peer, headers, expected):
    finder = AddressFinder(PublicSettings(trusted_proxies=["10.0.0.0/8"]).trusted_proxies)
    forwarded = [(b"x-forwarded-for", header.encode()) for header in headers]
    assert finder.find({"client": (peer, 1), "headers": forwarded}) == expected


def test_a_caller_may_go_on_after_the_wait_that_they_were_told():
    clock = Clock()
    limits = RateLimits(PublicSettings(visitor_requests_per_minute=60), clock)
    limits.by_user.take("a", 55)
    with pytest.raises(RefusedRequestError) as refusal:
        limits.by_user.take("a", 10)
    assert refusal.value.response.headers["Retry-After"] == "5"
    assert is_allowed(limits.by_user.take, "b", 10)
    clock.now += 5
    assert [is_allowed(limits.by_user.take, "a", 10) for _ in range(2)] == [True, False]


def test_invented_visitors_cannot_be_collected_over_the_hours():
    clock = Clock()
    limits = RateLimits(PublicSettings(visitors_per_address=5), clock)
    for _ in range(48):
        clock.now += 1800
        admitted = sum(is_allowed(limits.admit_visitor, "home", str(n)) for n in range(100))
        assert 0 < admitted <= 10


def test_the_limits_remember_a_bounded_number_of_callers(monkeypatch):
    monkeypatch.setattr(rate_limits, "MAX_TRACKED_CALLERS", 10)
    limits = RateLimits(PublicSettings(address_requests_per_minute=1), Clock())
    for address in range(11):
        limits.by_address.take(str(address))
    assert [is_allowed(limits.by_address.take, address) for address in ("10", "0")] == [False, True]


@pytest.mark.parametrize("kind", ["public", "signing"])
def test_either_kind_of_key_alone_closes_the_other_routes(kind):
    check = ApiKeyCheck(ApiKeys(**{kind: [KEY]}))
    for header in (b"", f"Bearer {KEY}".encode()):
        assert check.find_rejection("recommend", header).status_code in (401, 403)


@pytest.mark.parametrize(
    "keys",
    [{"public": KEY, "admin": KEY}, {"public": KEY, "signing": KEY}, {"signing": KEY[:20]}],
)
def test_a_published_or_short_secret_is_refused_and_not_quoted(keys):
    with pytest.raises(nextpick.InputError, match="keys") as error:
        load_settings(keys=keys)
    assert KEY[:20] not in str(error.value)


def test_the_lists_can_be_set_by_variables(monkeypatch):
    monkeypatch.setenv("NEXTPICK_PUBLIC__FIELDS", "title, price")
    monkeypatch.setenv("NEXTPICK_PUBLIC__TRUSTED_PROXIES", "10.0.0.0/8,::1")
    monkeypatch.setenv("NEXTPICK_KEYS__SIGNING", f"{KEY},a{KEY}")
    settings = load_settings()
    assert settings.public.fields == ("title", "price")
    assert list(map(str, settings.public.trusted_proxies)) == ["10.0.0.0/8", "::1/128"]
    assert settings.keys.signing == (KEY, f"a{KEY}")


def test_the_client_makes_tokens_only_for_accounts_and_a_short_time():
    with nextpick.Client(signing_key=KEY) as client:
        assert read_token(client.make_token(42), [KEY]) == "42"
        for user, seconds in ((VISITOR_PREFIX + "a", 60), ("", 60), ("u", 0), ("u", 90_000)):
            with pytest.raises(nextpick.InputError):
                client.make_token(user, seconds=seconds)
    with nextpick.Client() as client, pytest.raises(nextpick.InputError, match="signing_key"):
        client.make_token("u")
