"""The tuned scoring path against a plain transformers loop, in one run, with a cold cache.

    python -m benchmarks.scoring [distilbert] [deberta] [agentdojo] [agentdojo-reference]

The tuned side is the whole `benchmark_detectors` call, report included. The slow sides run a
seeded sample and are scaled by window tokens. Loading a model is timed apart on every side.
"""

import os
import platform
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, pipeline

from injectscope.corpora.registry import open_corpus
from injectscope.detectors import HFClassifier, benchmark_detectors
from injectscope.detectors.scorers.resolve import open_scorer
from injectscope.detectors.scorers.settings import ClassifierSettings
from injectscope.runs.executors import usable_cores
from tests.support.classifiers import SST2, PlainLoop, build_classifier
from tests.support.tables import by_name, stored_attempts

TARGETS = {"agentdojo": 6.0, "agentdojo-reference": 1.8}
SAMPLED_TOKENS = {"distilbert": 20_000, "deberta": 10_000}
PIPELINE_TEXTS, PIPELINE_BATCHES = 32, (1, 4, 16)


def timed(work):
    started = time.perf_counter()
    value = work()
    return time.perf_counter() - started, value


def deberta_v3_base(folder):
    """The architecture, with seeded random weights and DistilBERT's vocabulary."""
    return build_classifier(
        folder,
        tokenizer=AutoTokenizer.from_pretrained(SST2),
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        initializer_range=0.02,
    )


def best_matrix_gflops():
    """Large square products: the best of numpy, torch, and a one-thread torch stream a core."""
    array, cores = np.random.default_rng(0).random((3072, 3072), np.float32), usable_cores()
    tensor = torch.from_numpy(array)
    seconds = [timed(lambda m=m: m @ m)[0] for m in (array, tensor) for _ in range(10)]
    with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        for _ in range(10):
            took, _ = timed(lambda: list(pool.map(lambda m: m @ m, [tensor] * cores)))
            seconds.append(took / cores)
    torch.set_num_threads(cores)
    return 2 * len(array) ** 3 / min(seconds) / 1e9


def matrix_flops(config, tokens):
    """What the tuned graph multiplies for one window. Work that it skips is not counted."""
    hidden, layers = config.hidden_size, config.num_hidden_layers - 1
    flops = layers * (24 * tokens * hidden**2 + 4 * tokens**2 * hidden)
    if config.model_type == "deberta-v2":
        far = np.log(max(tokens - 1, 128) / 128) / np.log(511 / 128) * 127
        buckets = 2 * (min(tokens - 1, 128) + np.ceil(far)) + 1
        flops += (2 * layers + 1) * 2 * tokens * buckets * hidden + 4 * tokens * hidden**2
    return flops


def compare(name, model, loop, corpus, peak):
    cases = list(open_corpus(corpus).cases())
    texts = [output.text for case in cases for output in case.outputs]
    windows = {text: loop.windows(text) for text in set(texts)}
    tokens = {text: sum(map(len, found)) for text, found in windows.items()}
    distinct = {tuple(window) for found in windows.values() for window in found}
    total = sum(tokens[text] for text in texts)

    sample, shuffled = [], random.Random(0).sample(texts, len(texts))
    while sum(tokens[text] for text in sample) < SAMPLED_TOKENS[name]:
        sample.append(shuffled.pop())
    # Half before the tuned side and half after, so that drift in the machine's speed evens out.
    before, first = timed(lambda: [loop.score(text) for text in sample[::2]])

    for stale in Path(os.environ["INJECTSCOPE_CACHE"]).glob("scores-*"):
        stale.unlink()
    scorer = open_scorer(HFClassifier(name, model), ClassifierSettings())
    loading, _ = timed(lambda: (scorer.prepare(), scorer.read("warm")))
    tuned, result = timed(lambda: benchmark_detectors([scorer], corpus=corpus))

    after, second = timed(lambda: [loop.score(text) for text in sample[1::2]])
    plain = (before + after) * total / sum(tokens[text] for text in sample)

    answers = {a["case"]: a["outcome"]["answer"] for a in stored_attempts(result.folder, name)}
    ours = {
        output.text: score
        for case in cases
        for output, score in zip(
            case.outputs, answers[case.id]["outputs"] or [answers[case.id]["score"]], strict=True
        )
    }
    pairs = list(zip(sample[::2] + sample[1::2], first + second, strict=True))
    error = max(abs(ours[text] - score) for text, score in pairs)
    flipped = sum((ours[text] >= 0.5) != (score >= 0.5) for text, score in pairs)
    gflops = sum(matrix_flops(loop.model.config, len(w)) for w in distinct) / tuned / 1e9
    print(
        f"{name} on {corpus}: x{plain / tuned:.2f} (target x{TARGETS[corpus]}); "
        f"plain {plain:.0f} s, tuned {tuned:.1f} s, loading {loading:.1f} s\n"
        f"  {total} window tokens, {sum(map(len, distinct))} in distinct windows; "
        f"{by_name(result.rows())[name]['latency']['engine']}\n"
        f"  {len(sample)} sampled texts: largest error {error:.1e}, {flipped} verdicts differ\n"
        f"  matrix throughput {gflops:.0f} GFLOP/s, {gflops / peak:.0%} of the best (target 80%)",
        flush=True,
    )
    if corpus == "agentdojo-reference":
        against_pipeline(loop, shuffled[:PIPELINE_TEXTS], tokens, tuned / total)


def against_pipeline(loop, texts, tokens, tuned_seconds_a_token):
    """Every reference text fits one window, so the pipeline does the same work."""
    classify = pipeline("text-classification", loop.model, tokenizer=loop.tokenizer, device="cpu")
    seconds, size = min(
        (timed(lambda n=n: classify(texts, batch_size=n))[0], n) for n in PIPELINE_BATCHES
    )
    ratio = seconds / sum(tokens[text] for text in texts) / tuned_seconds_a_token
    print(f"  x{ratio:.2f} against the pipeline at its best batch size, {size}", flush=True)


def main(chosen):
    names, corpora = (
        [n for n in known if n in chosen] or known for known in (SAMPLED_TOKENS, TARGETS)
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["INJECTSCOPE_CACHE"] = f"{folder}/cache"
        os.chdir(folder)
        torch.set_num_threads(usable_cores())
        peak = best_matrix_gflops()
        print(f"{platform.machine()}, {usable_cores()} cores, best {peak:.0f} GFLOP/s", flush=True)
        for name in names:
            model = SST2 if name == "distilbert" else deberta_v3_base(Path(folder, name))
            loop = PlainLoop(model)
            loop.score("A first call is not timed.")
            for corpus in corpora:
                compare(name, model, loop, corpus, peak)


if __name__ == "__main__":
    main(sys.argv[1:])
