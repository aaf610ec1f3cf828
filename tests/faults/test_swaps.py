import json
import time

import pytest

from nextpick.errors import InputError
from nextpick.registry.publishing import update_pointer
from nextpick.registry.registry import Registry
from tests.support.commands import invoke
from tests.support.load import (
    NO_SHEDDING,
    Load,
    family,
    figure,
    megabytes,
    publish_copy,
    sized,
    write,
)
from tests.support.processes import Service, wait_until


@pytest.fixture
def registry(home):
    return Registry(str(home / "models"))


def point_at(registry, name):
    """As if the version had been damaged just after it went live."""
    earlier = (registry.live_version(),)
    update_pointer(registry.backend, registry.pointer(), live=name, earlier=earlier)


def descriptors(service):
    """All but the load's connections, of which any stall brings hundreds more.

    psutil's `open_files` would miss the deleted files of a pruned version.
    """
    return sum(each.num_fds() - len(each.net_connections("tcp")) for each in family(service))


def test_swaps_under_load_fail_no_request_and_free_the_old_version(home, registry):
    swaps, seconds, sizes, files = sized(4, 100), [], [], []
    with Service("--home", home, "--workers", 2, **NO_SHEDDING) as service:
        wait_until(lambda: service.metric("nextpick_workers") == 2)
        with Load(service, sized(50, 300)) as reads, Load(service, 20, write) as writes:
            for _ in range(swaps):
                registry.promote(new := publish_copy(registry))
                began = time.monotonic()
                # A version can be pruned only once both workers have let go of it.
                wait_until(lambda: registry.prune(keep=1))
                seconds.append(time.monotonic() - began)
                assert service.recommend()["model"] == new
                sizes.append(megabytes(service))
                files.append(descriptors(service))
        assert '"error"' not in service.output()
    assert reads.statuses() == writes.statuses() == {200}
    assert not any(each.answer["degraded"] for each in reads.outcomes)
    assert files[-1] < files[1] + 20
    figure("requests", len(reads.outcomes) + len(writes.outcomes))
    figure("slowest swap, s", max(seconds), 5)
    figure("p99 of reads, s", reads.seconds(99))
    figure("memory after a fifth of the swaps, MB", sizes[swaps // 5])
    figure("growth from then on, MB", sizes[-1] - sizes[swaps // 5], 30)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1],
        lambda b: b[: len(b) // 2] + bytes([b[len(b) // 2] ^ 1]) + b[len(b) // 2 + 1 :],
    ],
    ids=["truncated", "altered"],
)
def test_each_damaged_file_is_refused_by_name(registry, damage):
    good, bad = registry.live_version(), publish_copy(registry)
    files = sorted(path for path in registry.verified_folder(bad).rglob("*") if path.is_file())
    for path in files:
        path.write_bytes(damage(whole := path.read_bytes()))
        for use in (registry.promote, registry.lock_version):
            with pytest.raises(InputError) as refusal:
                use(bad)
            assert str(path) in str(refusal.value)
        path.write_bytes(whole)
    assert registry.live_version() == good
    assert registry.promote(bad)
    figure("files", len(files))


def test_a_version_that_cannot_be_used_is_refused_loudly_while_the_old_one_serves(home, registry):
    good, damaged, half, newer = (
        registry.live_version(),
        *(publish_copy(registry) for _ in range(3)),
    )
    (index := registry.verified_folder(damaged) / "paths/sasrec/index.faiss").write_bytes(b"IxFI")
    (registry.verified_folder(half) / "manifest.json").unlink()
    manifest = registry.verified_folder(newer) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with Service("--home", home, **NO_SHEDDING) as service, Load(service, 50) as reads:
        for name, cause in [(half, "manifest.json"), (newer, "Upgrade"), (damaged, str(index))]:
            point_at(registry, good)
            wait_until(lambda: service.metric("nextpick_model_refused") == 0)
            point_at(registry, name)
            wait_until(lambda: service.metric("nextpick_model_refused") == 1)
            wait_until(lambda: any(cause in line["message"] for line in service.logged("error")))  # noqa: B023
        models = service.http.get("/models").json()
    assert (models["live"], models["serving"]) == (damaged, good)
    assert ["error" in each for each in models["versions"]] == [False, False, True, True]
    assert reads.statuses() == {200}
    assert {each.answer["model"] for each in reads.outcomes} == {good}

    with Service("--home", home) as restarted:
        assert restarted.recommend()["model"] == good
        assert restarted.metric("nextpick_model_refused") == 1
    assert str(index) in invoke("recommend", "--user", "u1", "--home", home, status=2).stderr
