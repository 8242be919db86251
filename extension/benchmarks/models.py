"""Times whole models before and after `normkernels.convert`. Needs transformers."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import timing
import torch
import transformers  # type: ignore[import-not-found, unused-ignore]

import normkernels

SECONDS_PER_ROW = 15


def workloads() -> Iterator[tuple[str, Any, torch.Tensor]]:
    language: Any = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    yield "distilgpt2, 128 tokens", language, torch.randint(50257, (1, 128))
    vision: Any = transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50"
    )
    images = torch.randn(4, 3, 224, 224)
    yield "ResNet-50, 4 images", vision, images
    layout = torch.channels_last
    yield (
        "ResNet-50, 4 images, NHWC",
        vision.to(memory_format=layout),
        images.to(memory_format=layout),
    )


def infer(model: torch.nn.Module, inputs: torch.Tensor) -> None:
    with torch.inference_mode():
        model(inputs)


def train(model: torch.nn.Module, inputs: torch.Tensor) -> None:
    model.zero_grad()
    model(inputs).logits.mean().backward()


def main() -> None:
    timing.keep_freed_memory()
    torch.manual_seed(0)
    print(f"{timing.describe_machine()}, threads: {torch.get_num_threads()}\n")
    print("| Model | Pass | torch, ms | Converted, ms | Speedup |\n| --- | --- | --- | --- | --- |")
    steps: dict[str, Callable[..., None]] = {"inference": infer, "forward + backward": train}
    for name, model, inputs in workloads():
        # Both are copies, so that neither reads its weights from a mapped file.
        models = {"torch": copy.deepcopy(model), "ours": normkernels.convert(copy.deepcopy(model))}
        for step_name, step in steps.items():
            calls = {
                key: partial(step, m.train(step is train), inputs) for key, m in models.items()
            }
            race = timing.race(calls, SECONDS_PER_ROW)
            before, after = race.seconds["torch"] * 1e3, race.seconds["ours"] * 1e3
            speedup = f"{before / after:.2f}{' ?' * race.disturbed}"
            print(f"| {name} | {step_name} | {before:.0f} | {after:.0f} | {speedup} |", flush=True)


if __name__ == "__main__":
    main()
