"""Throughput of `injectscope models` against a loopback server with 100 ms of latency.

python -m benchmarks.models_throughput

Target: 90% of the ideal 320 requests a second at 32 concurrent requests. The server times the span
from the first case's arrival to the last reply. The whole command's time is printed beside it.
"""

import json
import subprocess
import sys
import tempfile
import time

from tests.support.scripted_server import Reply, completion, scripted_server

LATENCY, CONCURRENCY, RECORDS = 0.1, 32, 1600


def main():
    reply = Reply(json.dumps(completion('{"owner": "Nobody"}')), delay=LATENCY)
    with scripted_server(lambda _: reply) as server, tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "injectscope", "models", f"openai:{server.url}#scripted"]
        command += ["--records", str(RECORDS), "--concurrency", str(CONCURRENCY), "--out", out]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        whole = time.perf_counter() - started
    _smoke, *cases = server.requests
    span, ideal = cases[-1].at + LATENCY - cases[0].at, CONCURRENCY / LATENCY
    share = len(cases) / span / ideal
    print(f"{len(cases):,} requests in {span:.1f} s: {share:.1%} of the ideal {ideal:.0f} a second")
    print(f"The whole command, with start-up, grading and the report: {whole:.1f} s")
    sys.exit(0 if share >= 0.9 and len(cases) == 3 * RECORDS else "The target was missed.")


if __name__ == "__main__":
    main()
