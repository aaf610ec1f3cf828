import os
import signal
import socket
import subprocess
from functools import partial

import psutil
import pytest

from nextpick.recall.paths import PATHS
from tests.support import shop
from tests.support.commands import invoke, invoke_json
from tests.support.processes import (
    PROGRAM,
    environment,
    free_port,
    nextpick,
    nextpick_json,
    wait_until,
)


def live_version(home):
    return invoke_json("models", "list", "--home", home)["live"]


def test_train_reports_tuned_weights_in_which_every_main_path_takes_part(trained):
    report = trained[1]
    assert (report["promoted"], report["validation"]["split"]) == (True, "temporal")
    assert report["data"]["events"] == len(shop.events())
    weights = report["validation"]["modes"]["hide"]["fusion"]["weights"]
    live_paths = {name for name, path in PATHS.items() if path.needs_vote_window}
    similar_paths = {name for name, path in PATHS.items() if path.uses.is_only_for_similar}
    assert set(weights) == set(PATHS) - {"repeat"} - live_paths - similar_paths
    assert min(weights[name] for name in ("ibcf", "two_tower", "sasrec", "eges")) > 0


def test_the_smallest_log_trains_by_default_and_waits_for_promotion(home, tmp_path, trained):
    rows = [(1, "007"), (1, "7"), (2, "007"), (3, "007"), (4, "7")]
    untimed = shop.write_csv(tmp_path / "a.csv", ["user", "item"], rows)
    timed = shop.write_csv(tmp_path / "b.csv", ["user", "item", "time"], [(4, "NA", "2024-01-05")])
    flags = "--no-promote", "--force"
    report = nextpick_json("train", untimed, timed, *flags, NEXTPICK_HOME=str(home))
    assert report["data"]["first"] == "2024-01-05T00:00:00Z"
    listed = invoke_json("models", "list", "--home", home)["versions"]
    assert not report["promoted"]
    assert [(each["version"], each["live"]) for each in listed] == [
        (trained[1]["version"], True),
        (report["version"], False),
    ]
    invoke("models", "promote", report["version"], "--home", home)
    answer = invoke_json("recommend", "--user", 1, "--home", home)
    # The items file that was published before stays in the catalogue.
    assert [item["id"] for item in answer["items"] if not item["id"].startswith("a")] == ["NA"]


def test_index_reads_a_pipe_and_says_what_it_could_not_use(home):
    done = nextpick(
        "index",
        "--items",
        "/dev/stdin",
        "--force",
        "--home",
        home,
        stdin="item,colour\nx,red\ny,red\n",
    )
    assert "trained without colour" in done.stderr
    assert "2 items have no events and no attribute" in done.stderr


def test_a_failed_index_job_leaves_the_live_version(home, tmp_path, trained):
    failed = nextpick("index", "--items", tmp_path / "absent.csv", "--home", home, status=2)
    assert "absent.csv" in failed.stderr
    assert live_version(home) == trained[1]["version"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_train_leaves_the_live_version_and_no_process(
    home, shop_files, trained, number
):
    command = [*PROGRAM, "train", *map(str, shop_files), "--home", str(home), "--steps", "9999"]
    # A shell's background job ignores SIGINT, and so would its children.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment(), preexec_fn=listen
    ) as train:
        wait_until(lambda: any(home.glob("models/drafts/*/draft/paths/ibcf")), train)
        descendants = psutil.Process(train.pid).children(recursive=True)
        os.kill(train.pid, number)
        assert "Traceback" not in train.stderr.read()
    assert train.returncode != 0
    assert descendants
    wait_until(lambda: all(map(has_ended, descendants)))
    listed = invoke_json("models", "list", "--home", home)
    assert [each["version"] for each in listed["versions"]] == [listed["live"]]
    assert listed["live"] == trained[1]["version"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["empty"]),
        ("who,what\n1,2\n", ["who", "what", "--user-col"]),
        ("user,item\n1,a\n2,b\n2,b\n", ["nothing to learn from"]),
        ("user,item,time\n1,a,soon\n1,b,later\n", ["soon", "--time-format"]),
    ],
)
def test_train_explains_bad_input(tmp_path, text, words):
    (tmp_path / "e.csv").write_text(text)
    message = invoke("train", tmp_path / "e.csv", "--home", tmp_path, status=2).stderr
    assert all(word in message for word in words), message


@pytest.mark.parametrize("command", [["serve"], ["index"], ["recommend", "--user", "1"]])
def test_a_missing_model_says_how_to_make_one(tmp_path, command):
    failed = nextpick(*command, "--home", tmp_path, status=2, NEXTPICK_PORT=str(free_port()))
    assert "nextpick train" in failed.stderr


def test_a_busy_port_names_the_flag(home):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        message = nextpick("serve", "--home", home, "--port", port, status=2).stderr
    assert f"Port {port} is already in use" in message
    assert "--port" in message


def test_an_unreachable_store_names_its_address(home):
    address = f"127.0.0.1:{free_port()}"
    arguments = ("--home", home, "--port", free_port(), "--store", f"redis://{address}")
    assert address in nextpick("serve", *arguments, status=2).stderr


def test_recommend_shows_titles(home):
    assert (
        invoke("recommend", "--user", "u1", "-k", 3, "--home", home).stdout.count("Product number")
        == 3
    )


def test_the_demo_will_not_replace_a_real_model(home, trained):
    assert "--home" in invoke("demo", "--no-serve", "--home", home, status=2).stderr
    assert live_version(home) == trained[1]["version"]
