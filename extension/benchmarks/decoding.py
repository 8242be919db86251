"""Times one step of decoding: as the model is written, converted, and with its norms deleted.

The last is the most that any norm could gain. Needs transformers.
"""

import argparse
import importlib
import statistics
import time
from typing import Any

import timing
import torch

import normkernels

PROMPT = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    timing.keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    loader = importlib.import_module("transformers").AutoModelForCausalLM
    model = loader.from_pretrained(arguments.model, dtype=arguments.dtype).eval()
    reports: list[Any] = []
    normkernels.convert(model, report=reports.append)
    norms = [model.get_submodule(report.name) for report in reports if report.converted]
    converted = type(norms[0])
    (written,) = converted.__bases__
    # A norm that does nothing would let the activations overflow, so this repeats a result.
    deleted = type("Deleted", (written,), {"forward": lambda self, _: self.result})

    tokens = torch.arange(PROMPT + 1)[None]
    cache = model(tokens[:, :-1], use_cache=True).past_key_values

    def step(kind: type) -> float:
        for norm in norms:
            norm.__class__ = kind
        start = time.thread_time()
        model(tokens[:, -1:], past_key_values=cache)
        elapsed = time.thread_time() - start
        cache.crop(-1)
        return elapsed

    def remember(norm: Any, _: Any, output: torch.Tensor) -> None:
        norm.result = output

    hooks = [norm.register_forward_hook(remember) for norm in norms]
    step(written)
    for hook in hooks:
        hook.remove()

    kinds, rounds = [written, converted, deleted], []
    for index in range(arguments.rounds):
        rounds.append({kind: step(kind) for kind in kinds[index % 3 :] + kinds[: index % 3]})
    whole = statistics.median(times[written] for times in rounds)
    ours, most = (statistics.median(t[written] - t[kind] for t in rounds) for kind in kinds[1:])
    print(f"{timing.describe_machine()}\n{len(norms)} norms, {whole * 1e3:.1f} ms a token")
    print(f"converted: {whole / (whole - ours):.3f}x, deleted: {whole / (whole - most):.3f}x")
    print(f"convert gains {ours / most:.0%} of what deleting the norms does")


if __name__ == "__main__":
    main()
