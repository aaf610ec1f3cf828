import subprocess
import sys

from tests.support.processes import environment

# This script prints the variable and exits, just before onnxruntime would be loaded.
WATCHING = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.addaudithook(watch)
import nextpick.recall.onnx
"""


def test_onnxruntime_is_told_to_send_no_telemetry_before_it_is_loaded():
    assert subprocess.check_output([sys.executable, "-c", WATCHING], env=environment()) == b"1\n"
