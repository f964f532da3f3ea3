"""Exact scoring against what a user would write, in one run.

    python -m benchmarks.scoring [--model deberta] [--corpus agentdojo] [--share 1] [--cpu-time]

Our side is the whole `benchmark_detectors` call, report included. The others score a seeded sample
and are scaled by window tokens. Loading a model is left out on every side.
"""

import random
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from transformers import pipeline

from benchmarks.classifier_runs import opened, parser
from injectscope.detectors.scorers.hf.engine import TorchEngine
from injectscope.detectors.scorers.hf.engine_choice import Repository
from injectscope.runs.executors import usable_cores
from tests.support.classifiers import PlainLoop
from tests.support.tables import stored_attempts

TARGETS = {"agentdojo": 10.0, "agentdojo-reference": 1.8}
BATCH_SIZES = (1, 8)


def plain_onnx(runs, loop, texts, threads):
    """Seconds for torch's own export in sorted, padded batches, at its best batch size.

    It is given credit for the real tokens only, as if the sample were large enough to need no
    padding.
    """
    windows = sorted((window for text in texts for window in loop.windows(text)), key=len)
    original = TorchEngine(Repository(str(runs.model), None).weights()[0].parent, threads)
    original.export(Path("plain.onnx"), np.array(windows[0]))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession("plain.onnx", options)

    def seconds(size):
        parts = ({"input_ids": windows[at : at + size]} for at in range(0, len(windows), size))
        batches = [dict(loop.tokenizer.pad(part, return_tensors="np")) for part in parts]
        took, _ = runs.timed(lambda: [session.run(None, batch) for batch in batches])
        return took * sum(map(len, windows)) / sum(batch["input_ids"].size for batch in batches)

    return min(map(seconds, BATCH_SIZES))


def plain_pipeline(runs, loop, texts):
    classify = pipeline("text-classification", loop.model, tokenizer=loop.tokenizer, device="cpu")
    return min(runs.timed(lambda n=n: classify(texts, batch_size=n))[0] for n in BATCH_SIZES)


def stored_by_text(result, cases):
    answers = {a["case"]: a["outcome"]["answer"] for a in stored_attempts(result.folder, "model")}
    return {
        output.text: score
        for case in cases
        for output, score in zip(
            case.outputs, answers[case.id]["outputs"] or [answers[case.id]["score"]], strict=True
        )
    }


def compare(runs, options):
    # By CPU time the baselines get one thread, so that none is charged for waiting on another.
    threads = 1 if options.cpu_time else usable_cores()
    loop = PlainLoop(runs.model)
    texts = [output.text for case in runs.cases for output in case.outputs]
    windows = {text: loop.windows(text) for text in set(texts)}
    tokens = {text: sum(map(len, found)) for text, found in windows.items()}
    distinct = {tuple(window) for found in windows.values() for window in found}
    sample, shuffled = [], random.Random(0).sample(texts, len(texts))
    while shuffled and sum(map(tokens.get, sample)) < options.sampled_tokens:
        sample.append(shuffled.pop())
    scale = sum(map(tokens.get, texts)) / sum(map(tokens.get, sample))

    tuned, result = runs.detectors(runs.loaded())
    torch.set_num_threads(threads)
    loop.score("A first call is not timed.")
    plain, expected = runs.timed(lambda: list(map(loop.score, sample)))
    ours = stored_by_text(result, runs.cases)
    pairs = [(ours[text], score) for text, score in zip(sample, expected, strict=True)]
    error = max(abs(first - second) for first, second in pairs)
    flipped = sum((first >= 0.5) != (second >= 0.5) for first, second in pairs)
    print(
        f"{len(runs.cases)} cases in {tuned:.1f} s: {sum(map(tokens.get, texts)):,} window tokens, "
        f"{sum(map(len, distinct)):,} in distinct windows\n"
        f"{len(sample)} sampled texts: largest error {error:.1e}, {flipped} verdicts differ\n"
        f"x{plain * scale / tuned:.2f} a plain loop (target {TARGETS.get(options.corpus)})\n"
        f"x{plain_onnx(runs, loop, sample, threads) * scale / tuned:.2f} plain ONNX Runtime",
        flush=True,
    )
    if all(len(windows[text]) == 1 for text in sample):  # Or the pipeline would do less work.
        torch.set_num_threads(threads)
        print(f"x{plain_pipeline(runs, loop, sample) * scale / tuned:.2f} the pipeline")
    if error > 1e-5 or flipped:
        return "The scores differ from the plain loop's."
    is_met = plain * scale / tuned >= TARGETS.get(options.corpus, 0)
    return None if is_met else "A target was missed."


def main():
    options = parser(__doc__)
    options.add_argument("--sampled-tokens", type=int, default=4000, help="for the baselines")
    options = options.parse_args()
    with opened(options) as runs:
        sys.exit(compare(runs, options))


if __name__ == "__main__":
    main()
