"""SeaweedFS on loopback, as S3-compatible storage."""

import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from nextpick.buckets import using_bucket
from nextpick.errors import BucketUnavailableError
from tests.support.processes import free_port, wait_until
from tests.support.programs import require_program

KEY, SECRET = "test-key", "test-secret"
PREFIXES = count()


class Storage:
    def __init__(self, folder):
        program = require_program("weed", "micromamba install -c conda-forge seaweedfs")
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
        self._folder = folder
        self._command = [
            *(program, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
            *(f"-{name}={port}" for name, port in ports.items()),
            *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=200"),
            *("-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.max=20"),
        ]
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        """The variables must be set by now."""
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        wait_until(self._takes_writes, self.process)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def new_url(self):
        return f"s3://site/folder-{next(PREFIXES)}"

    def _takes_writes(self):
        with suppress(BucketUnavailableError, FileNotFoundError), using_bucket("test") as files:
            if not files.exists("site"):
                files.mkdir("site")
            files.pipe_file("site/ready", bytes(5000))
            return True
        return False
