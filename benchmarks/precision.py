"""`--precision int8` and `bf16` against fp32, in one run.

    python -m benchmarks.precision [--share 1] [--cpu-time]

End to end is the whole `benchmark_detectors` call, with the cases that are scored again in fp32 and
the loading of that model. The engine alone scores the same sample of texts in each precision.
"""

import sys
from collections import Counter

from benchmarks.classifier_runs import opened, parser
from injectscope.runs.cache import ScoreCache
from tests.support.tables import by_name

TARGET, ENGINE_TEXTS = 2, 24


def measure(runs, precision):
    scorer = runs.loaded(precision)
    texts = [case.text for case in runs.cases[:: max(len(runs.cases) // ENGINE_TEXTS, 1)]]
    engine, _ = runs.timed(lambda: list(scorer.read_many(texts, ScoreCache(enabled=False))))
    seconds, result = runs.detectors(scorer)
    tags = ((case.id, case.tags) for case in result.section.cases())
    verdicts = Counter((id, said["model"], said.get("model, at the budget")) for id, said in tags)
    return engine, seconds, verdicts, result


def main():
    options = parser(__doc__)
    options.add_argument("--precision", nargs="+", default=["int8", "bf16"])
    options, missed = options.parse_args(), []
    with opened(options) as runs:
        exact_engine, exact_seconds, exact_verdicts, _ = measure(runs, "fp32")
        print(f"fp32: {len(runs.cases)} cases in {exact_seconds:.1f} s", flush=True)
        for precision in options.precision:
            engine, seconds, verdicts, result = measure(runs, precision)
            changed, row = (verdicts - exact_verdicts).total(), by_name(result.rows())["model"]
            print(
                f"{precision}: x{exact_seconds / seconds:.2f} end to end (target {TARGET}), "
                f"x{exact_engine / engine:.2f} for the engine alone; {changed} verdicts changed\n"
                f"  {row['precision_error']}",
                *(warning for warning in result.section.warnings if "fp32" in warning),
                sep="\n  ",
                flush=True,
            )
            missed += [precision] * bool(changed or exact_seconds / seconds < TARGET)
    sys.exit(f"Missed the target: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
