"""`kill -9` while an export is being read."""

import subprocess

from tests.support.processes import PROGRAM, environment, nextpick, wait_until


def test_the_next_command_removes_the_copy_of_a_run_killed_while_reading(tmp_path):
    def another_command():
        nextpick("models", "list", "--home", tmp_path / "home", TMPDIR=str(tmpdir))

    def copies():
        return [path for path in tmpdir.rglob("t0") if path.stat().st_size]

    tmpdir = tmp_path / "tmp"
    tmpdir.mkdir()
    command = [*PROGRAM, "inspect", "/dev/stdin"]
    variables = environment(TMPDIR=str(tmpdir))
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=variables) as reader:
        try:
            reader.stdin.write(b"user,item\n" + b"ann,kettle\n" * 500_000)
            reader.stdin.flush()
            wait_until(copies, reader)
            another_command()
            assert copies()
        finally:
            reader.kill()
    another_command()
    assert not list(tmpdir.iterdir())
