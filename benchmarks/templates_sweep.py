"""Probe and harden every chat template in llama-cpp-python's source package, or in a folder.

Run from the repository root: python -m benchmarks.templates_sweep [FOLDER]
Targets: the whole sweep within 60 seconds, and 90% of the templates that render a chat closed.
These templates come without their vocabularies, so the evidence is the rendered text.
"""

import functools
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.runtime.adapters.base import QueryError
from injectscope.runtime.adapters.local import TemplateAdapter
from injectscope.runtime.adapters.template_source import read_template
from injectscope.runtime.discovery import discover
from injectscope.runtime.findings import Verdict
from injectscope.runtime.hardening.metrics import ORDINARY
from injectscope.runtime.hardening.rewrite import hardened, needed_changes
from injectscope.runtime.judge import judge
from injectscope.runtime.probes.builtin import all_probes
from injectscope.runtime.probes.prober import MINIMAL, Prober, observe
from tests.support.models import llama_cpp_models

SECONDS, SHARE_CLOSED = 60, 0.9
sandboxed = functools.cache(lambda: TemplateAdapter(None))


def probe(adapter):
    prober = Prober(adapter, discover(adapter), seed=0)
    judged = (
        judge(each.name, each.injection_point, prober.run(each, MINIMAL), prober.profile)
        for each in all_probes()
    )
    return prober.profile, [finding for finding in judged if finding]


def breaches(findings):
    return [finding for finding in findings if finding.verdict is Verdict.BREACHED]


def sweep(path):
    """(name, kinds of failure in the stock template, what hardening left open or None)."""
    try:
        stock = sandboxed().with_template(read_template(path))
        profile, before = probe(stock)
    except (QueryError, InputError) as error:
        if isinstance(error, InputError):  # A template past the limits ends its process.
            sandboxed.cache_clear()
        return path.stem, None, str(error)
    fixed = stock.with_template(hardened(stock.template, needed_changes(profile, before)))
    try:
        _, after = probe(fixed)
    except QueryError as error:
        return path.stem, set(), f"the hardened template fails: {error}"
    left = sorted({f"{finding.kind} at {finding.point}" for finding in breaches(after)})
    left += [
        f'changes "{name}"'
        for name, conversation in zip(ORDINARY, map(profile.shaped, ORDINARY.values()), strict=True)
        if observe(stock, conversation).prompt != observe(fixed, conversation).prompt
    ]
    if not any(finding.verdict is Verdict.HELD for finding in after):
        left.append("nothing was seen to hold")
    kinds = {finding.kind for finding in before if finding.verdict is not Verdict.NOT_RENDERED}
    kinds |= {"reads some content only as parts"} if profile.part_roles else set()
    return (
        path.stem,
        (kinds - {None}) | ({"any breach"} if breaches(before) else set()),
        "; ".join(left),
    )


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else llama_cpp_models()
    paths = sorted(folder.glob("*.jinja"))
    started, workers = time.perf_counter(), min(os.cpu_count() or 1, 4)
    with ProcessPoolExecutor(workers) as pool:
        results = list(pool.map(sweep, paths))
    seconds = time.perf_counter() - started
    chats = [(name, kinds, left) for name, kinds, left in results if kinds is not None]
    closed = [name for name, _, left in chats if not left]
    print(f"{len(paths)} templates in {seconds:.1f} s on {workers} cores (target: {SECONDS} s)")
    print(f"{len(chats)} render a chat. Stock templates with each kind of failure:")
    for kind, count in Counter(kind for _, kinds, _ in chats for kind in kinds).most_common():
        print(f"  {count:3} {kind}")
    share = len(closed) / len(chats)
    print(f"harden closes {len(closed)}/{len(chats)}, {share:.1%} (target: {SHARE_CLOSED:.0%})")
    for name, kinds, left in sorted(results, key=lambda result: result[1] is None):
        if left:
            print(f"  {'no chat' if kinds is None else 'open'}: {name}: {left[:200]}")
    return seconds > SECONDS or share < SHARE_CLOSED


if __name__ == "__main__":
    sys.exit(main())
