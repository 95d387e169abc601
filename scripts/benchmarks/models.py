"""Published language models, whole: under kgen's backend, eager and Inductor. It downloads them from Hugging Face.

Each has its own process, and empty caches. Decoding meets a new length with every token, as it does in use.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks.layers import BACKENDS, ROUNDS
from benchmarks.workers import by_turns, serve_rounds

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT, TENSORS = 100, 300


def _prefill(name: str, compiled: Callable[[Any], Any]) -> Callable[[int], Any]:
    model, prompts = compiled(_model(name)), torch.randint(10000, (2, 1, PROMPT))
    return lambda turn: model(prompts[turn]).logits


def _decode(name: str, compiled: Callable[[Any], Any]) -> Callable[[int], Any]:
    plain, tokens = _model(name), torch.randint(10000, (2, 1, 1))
    model, cache = compiled(plain), plain(torch.randint(10000, (1, PROMPT))).cache
    return lambda turn: model(tokens[turn], cache=cache).logits


def _adam(name: str, compiled: Callable[[Any], Any]) -> Callable[[int], Any]:
    weights = [torch.randn(10 + k % 50, 1 + k % 7, requires_grad=True) for k in range(TENSORS)]
    for x in weights:
        x.grad = torch.randn_like(x)
    step = compiled(torch.optim.AdamW(weights, foreach=True).step)
    return lambda _: (step(), weights[-1].detach())[1]


def _model(name: str) -> Any:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


CASES = {
    f"{name.partition('/')[2]}, {make.__name__[1:]}": (make, name) for name in MODELS for make in (_prefill, _decode)
}
CASES[f"AdamW's step on {TENSORS} small tensors"] = _adam, ""


def _serve(library: str, case: str, folder: str, pipe: Connection) -> None:
    """Sends the first call's time and result, and then a round's time whenever it is asked."""
    os.environ.update(KGEN_CACHE_DIR=f"{folder}/kgen", TORCHINDUCTOR_CACHE_DIR=f"{folder}/{library}")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    (make, name), backend = CASES[case], BACKENDS[library]
    call = make(name, lambda function: torch.compile(function, backend=backend) if backend else function)
    started = time.perf_counter()
    result = call(0).numpy().copy()
    seconds = time.perf_counter() - started
    call(1), call(0)  # a second length makes PyTorch compile for any
    pipe.send((seconds, result))
    serve_rounds(pipe, call, 0.3)


def report(match: str, runs: int) -> None:
    """The first calls are those of the first run. Later runs find the caches filled."""
    print("| | kgen, ms | eager | Inductor | against eager | first call, s | Inductor's |\n|---|" + "--:|" * 6)
    for case in (case for case in CASES if match in case):
        with tempfile.TemporaryDirectory() as folder:
            found = [by_turns(_serve, list(BACKENDS), [case, folder], ROUNDS) for _ in range(runs)]
        firsts = found[0][1]
        torch.testing.assert_close(firsts["kgen"][1], firsts["eager"][1], rtol=1e-4, atol=1e-3)
        ratios = {times["eager"] / times["kgen"]: times for times, _ in found}
        ratio = statistics.median_low(ratios)
        cells = [f"{1e3 * x:.1f}" for x in ratios[ratio].values()]
        cells += [f"{ratio:.2f}", *(f"{firsts[library][0]:.0f}" for library in ("kgen", "Inductor"))]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    print()
