"""The compose file's services as plain processes, with only hosts, ports and paths changed."""

import os
import re
import subprocess
import sysconfig
import time

from tests.deployment.definitions import variables
from tests.support.processes import START_SECONDS, environment, free_port

TRAIN_SECONDS = 600


class Stack:
    def __init__(self, services, folder):
        self.services, self.folder = services, folder
        self.redis_port, self.http_port = free_port(), free_port()
        self._running = {}

    def up(self, name):
        """Start a service after those it depends on, each awaited as the file says."""
        if name in self._running:
            return
        service = self.services[name]
        for needed, dependency in service.get("depends_on", {}).items():
            self.up(needed)
            {
                "service_healthy": self.await_health,
                "service_completed_successfully": self.await_success,
            }[dependency["condition"]](needed)
        with (self.folder / f"{name}.log").open("w") as log:
            # Compose prints a dollar sign as it is written in the file, which is twice.
            entrypoint = [each.replace("$$", "$") for each in service.get("entrypoint") or []]
            self._running[name] = self._start(name, [*entrypoint, *service["command"]], log)

    def is_healthy(self, name):
        form, *command = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self._start(name, command, subprocess.DEVNULL).wait(timeout=30) == 0

    def await_health(self, name):
        deadline = time.monotonic() + START_SECONDS
        while not self.is_healthy(name):
            assert self._running[name].poll() is None, self.log(name)
            assert time.monotonic() < deadline, self.log(name)
            time.sleep(0.2)

    def await_success(self, name):
        assert self.exit_status(name) == 0, self.log(name)

    def exit_status(self, name):
        return self._running[name].wait(timeout=TRAIN_SECONDS)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, name):
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def down(self):
        for name in reversed(list(self._running)):
            self.kill(name)

    def _start(self, name, command, output):
        local = self._localiser(name)
        settings = {key: local(value) for key, value in variables(self.services[name]).items()}
        settings.pop("NUMBA_CACHE_DIR", None)  # Each service would compile the kernels anew.
        settings["NEXTPICK_RANKER"] = "false"
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        return subprocess.Popen(
            [local(word) for word in command],
            env=environment(PATH=path, **settings),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def _localiser(self, name):
        swaps = {
            "//redis:": "//127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            "6379": str(self.redis_port),
            "8000": str(self.http_port),
        }
        for mount in self.services[name]["volumes"]:
            volume = self.folder / mount["source"]
            volume.mkdir(exist_ok=True)
            swaps[mount["target"]] = str(volume)
        pattern = re.compile("|".join(map(re.escape, swaps)))
        return lambda text: pattern.sub(lambda match: swaps[match[0]], text)
