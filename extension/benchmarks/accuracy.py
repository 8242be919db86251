"""Measures the gradients of a pretrained model's layer norms in pure bfloat16.

The reference is the same model, with the same rounded weights, in float64. Needs transformers.
"""

import argparse
import contextlib
import copy
import importlib
import inspect
import statistics
from typing import Any

import timing
import torch

import normkernels

LENGTH = 128


def real_text(tokenizer: Any, count: int) -> torch.Tensor:
    """Token ids of Python's own documentation, which needs no download."""
    topics = importlib.import_module("pydoc_data.topics").topics
    text = " ".join(inspect.cleandoc(topics[name]) for name in sorted(topics))
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    return torch.tensor(ids[:count]).view(-1, LENGTH)


def gradients(model: Any, tokens: torch.Tensor) -> dict[str, list[torch.Tensor]]:
    """Of each layer norm's weight and bias, for a contrastive loss on the mean of each text."""
    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    model.requires_grad_(False)
    for norm in norms:
        norm.requires_grad_().zero_grad()
    means = model(tokens).last_hidden_state.double().mean(1)
    first, second = torch.nn.functional.normalize(means).view(len(means) // 2, 2, -1).unbind(1)
    loss = torch.nn.functional.cross_entropy(20 * first @ second.T, torch.arange(len(first)))
    loss.backward()  # type: ignore[no-untyped-call]
    return {name: [getattr(n, name).grad.double() for n in norms] for name in ("weight", "bias")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--pairs", type=int, default=16, help=f"of texts of {LENGTH} tokens")
    arguments = parser.parse_args()
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = real_text(tokenizer, 2 * arguments.pairs * LENGTH)
    model = transformers.AutoModel.from_pretrained(arguments.model, dtype="bfloat16").eval()
    exact = gradients(copy.deepcopy(model).double(), tokens)

    print(f"{timing.describe_machine()}, threads: {torch.get_num_threads()}")
    print(f"{arguments.model}, {tokens.numel()} tokens, {len(exact['bias'])} layer norms\n")
    print("| Relative error | Weight, median | worst | Bias, median | worst |\n" + "|---" * 5 + "|")
    for title, switch in ("torch", contextlib.nullcontext), ("`enable()`", normkernels.enable):
        with switch():
            found = gradients(model, tokens)
        figures = []
        for name, expected in exact.items():
            pairs = zip(found[name], expected, strict=True)
            errors = [float((a - b).norm() / b.norm()) for a, b in pairs]
            figures += [statistics.median(errors), max(errors)]
        print(f"| {title} |", *(f"{figure:.1%} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
