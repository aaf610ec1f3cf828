import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

EVENTS = "user,item,type,time\na,1,view,2024-01-05\na,2,buy,2024-01-05\n,2,view,2024-01-06\n"
PLAIN_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "pyarrow", "torch", "faiss", "pytz", "fsspec"]))
from nextpick.cli.root import main
main()
"""


def inspect(*arguments):
    command = [sys.executable, "-c", PLAIN_INSTALL, "inspect", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_json_goes_to_standard_output_and_warnings_do_not(write):
    done = inspect(write(EVENTS), "--items", write("id,price\n1,5\n2,6\n3,7\n"), "--json")
    assert json.loads(done.stdout) == {
        "rows": 3,
        "events": 2,
        "users": 1,
        "items": 2,
        "first": "2024-01-05T00:00:00Z",
        "last": "2024-01-05T00:00:00Z",
        "time_resolution": "day",
        "tied_share": 0.5,
        "skipped": {"no user": 1},
        "columns": {"user": "user", "item": "item", "time": "time", "type": "type"},
        "types": {"view": 1, "buy": 1},
        "meanings": {
            "types": {"buy": "purchase", "view": "interest"},
            "values": None,
            "events": {"positive": 2},
        },
        "attributes": {"items": {"price": "number"}, "users": {}},
        "notes": [],
        "non_products": {},
    }
    assert "no user" in done.stderr


def test_people_get_aligned_text(write):
    text = inspect(write("user,item\na,1\n,2\n")).stdout
    assert "Events  1\n" in text
    assert "Times   none, so row order is the order\n" in text
    assert "Skipped rows\n  no user  1   50.0%\n" in text


def test_bad_input_exits_with_status_2_and_no_traceback(write):
    done = inspect(write("a,b\n1,2\n"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "--user-col" in done.stderr
    assert "Traceback" not in done.stderr
