"""The rate of one worker whose Redis is far away, beside that of one whose Redis is local.

    python benchmarks/slow_store.py HOME

A proxy on the client's core delays each reply. The exit status is 1 if the target is missed.
"""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rig import Rig
from turns import build_parser, measure_in_turns, serve_home
from verdicts import Verdict, report_and_exit

DELAY_MS = 5
MIN_SHARE_OF_LOCAL_RATE = 0.8


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = build_parser(__doc__)
    parser.add_argument("--delay-ms", type=float, default=DELAY_MS)
    args = parser.parse_args()

    with TemporaryDirectory() as folder, ExitStack() as stack:
        rig = Rig(Path(folder), args.connections)
        local_url = stack.enter_context(rig.redis())
        # Each service has its own database, so that neither follows the other's writes.
        delayed_url = stack.enter_context(rig.delayed_redis(local_url, args.delay_ms, database=1))
        servers = {
            name: stack.enter_context(serve_home(rig, args.home, "--store", url))
            for name, url in {"local": local_url, "delayed": delayed_url}.items()
        }
        rates = measure_in_turns(rig, servers, args)

    share = np.median(rates["delayed"] / rates["local"])
    target = (
        f"{MIN_SHARE_OF_LOCAL_RATE:.0%} of a local Redis's rate, with {args.delay_ms:g} ms added"
    )
    measured = f"{share:.1%} ({np.median(rates['delayed']):,.0f}/s)"
    report_and_exit([Verdict(target, measured, share >= MIN_SHARE_OF_LOCAL_RATE)])


if __name__ == "__main__":
    main()
