"""The best fp32 matrix throughput that numpy, torch or ONNX Runtime reaches on this machine."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

HOLDING_BACK = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_CBWR",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "ATEN_CPU_CAPABILITY",
)
SHAPES = ((512, 768, 3072), (1536, 1536, 1536))
"""A transformer's widest layer, and a square."""


def best_gflops(cores, clock):
    """By library. They read their settings on import, so this takes a process of its own."""
    free = {name: value for name, value in os.environ.items() if name not in HOLDING_BACK}
    free |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, str(cores), clock.__name__]
    return json.loads(subprocess.run(command, env=free, stdout=subprocess.PIPE, check=True).stdout)


def products(rows, depth, columns):
    import numpy as np
    import onnxruntime
    import torch
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0).random
    a, b = random((rows, depth), np.float32), random((depth, columns), np.float32)
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "ac")
    node, weights = helper.make_node("MatMul", ["a", "b"], ["c"]), numpy_helper.from_array(b, "b")
    graph = helper.make_graph([node], "product", *ends, [weights])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return {
        "numpy": lambda _: a @ b,
        "torch": lambda _: torch.from_numpy(a) @ torch.from_numpy(b),
        "ONNX Runtime": lambda _: session.run(None, {"a": a}),
    }


def main(cores, clock):
    """A one-thread stream on each core, which has no thread waiting for another."""
    best = {}
    with ThreadPoolExecutor(cores) as pool:
        for rows, depth, columns in SHAPES:
            for name, product in [*products(rows, depth, columns).items()] * 8:
                started = clock()
                list(pool.map(product, range(cores)))
                rate = 2 * rows * depth * columns * cores / (clock() - started) / 1e9
                best[name] = max(best.get(name, 0), rate)
    print(json.dumps(best))


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(time, sys.argv[2]))
