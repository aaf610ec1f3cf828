"""SeaweedFS on loopback, as S3-compatible storage."""

import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from nextpick.errors import BucketUnavailableError
from nextpick.util.s3 import open_bucket
from tests.support.processes import environment, free_port, wait_until
from tests.support.programs import require_program

KEY, SECRET = "test-key", "test-secret"
PREFIXES = count()


class Storage:
    def __init__(self, folder):
        program = require_program("weed", "micromamba install -c conda-forge seaweedfs")
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer")
        ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
        self._folder, port = folder, free_port()
        self._server = self._start(
            *(program, "server", "-filer", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
            *(f"-{name}={number}" for name, number in ports.items()),
            *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=200"),
            *("-volume.max=20", "-master.electionTimeout=200ms", "-master.heartbeatInterval=50ms"),
        )
        self._gateway = [
            *(program, "s3", "-ip.bind=127.0.0.1", f"-port={port}", f"-port.grpc={free_port()}"),
            f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}",
            *("-config=s3.json", "-port.iceberg=0"),
        ]
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def come(self):
        """The variables must be set by now."""
        self._process = self._start(*self._gateway)
        wait_until(self._takes_writes, self._process)

    def go_away(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def close(self):
        self._server.kill()
        self._server.wait()
        self.go_away()

    def _start(self, *command):
        own = environment(WEED_MASTER_VOLUME_GROWTH_COPY_1="1")  # A second volume takes it 15 s.
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, env=own)

    def new_url(self):
        return f"s3://site/folder-{next(PREFIXES)}"

    def _takes_writes(self):
        with suppress(BucketUnavailableError, FileNotFoundError), open_bucket("test") as files:
            if not files.exists("site"):
                files.mkdir("site")
            files.pipe_file("site/ready", bytes(5000))
            return True
        return False
