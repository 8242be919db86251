"""Pretrained models give the same logits and gradients after `convert`."""

import copy

import pytest
import torch

import normkernels

pytestmark = pytest.mark.slow


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="the pretrained models need transformers")


def share_branches(model, choices):
    """Makes each ReLU and max pool choose as it did in the first model to use `choices`.

    Otherwise one value that rounds across zero changes the gradients by far more than rounding.
    """
    for name, module in model.named_modules():

        def relu(module, args, output, name=name):
            return args[0] * choices.setdefault(name, args[0] > 0)

        def pool(module, args, output, name=name):
            window = module.kernel_size, module.stride, module.padding
            _, indices = torch.nn.functional.max_pool2d(*args, *window, return_indices=True)
            chosen = args[0].flatten(2).gather(2, choices.setdefault(name, indices).flatten(2))
            return torch.empty_like(output).copy_(chosen.view(output.shape))

        if hook := {torch.nn.ReLU: relu, torch.nn.MaxPool2d: pool}.get(type(module)):
            module.register_forward_hook(hook)


def logits_and_gradients(model, inputs, labels):
    logits = model(inputs).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    buffers = [buffer.flatten() for buffer in model.buffers() if buffer.is_floating_point()]
    return {
        "logits": logits.detach(),
        "gradients": torch.cat([gradient.flatten() for gradient in gradients]),
        **({"buffers": torch.cat(buffers)} if buffers else {}),
    }


def assert_unchanged(model, inputs, labels, layers):
    """Against the model in float64, we may be off by rounding, or by as much as torch is."""
    share_branches(model, {})  # copies of the model share its hooks
    converted = normkernels.convert(copy.deepcopy(model))
    assert sum(type(m).__module__ == "normkernels.nn" for m in converted.modules()) == layers
    wide = inputs.double() if inputs.is_floating_point() else inputs
    exact = logits_and_gradients(copy.deepcopy(model).double(), wide, labels)
    ours, theirs = (logits_and_gradients(m, inputs, labels) for m in (converted, model))
    for name, expected in exact.items():
        error, torchs = (
            float((r[name] - expected).norm() / expected.norm()) for r in (ours, theirs)
        )
        print(f"{name}: relative error {error:.1e}, torch's {torchs:.1e}")
        assert error <= max(1e-5, 2 * torchs), name


def test_distilgpt2(transformers, device):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = torch.randint(model.config.vocab_size, (2, 33), device=device)
    assert_unchanged(model.to(device).eval(), tokens[:, :-1], tokens[:, 1:], layers=13)


@pytest.mark.parametrize("training", [False, True], ids=["evaluation", "training"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resnet50(transformers, training, layout, device):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images = torch.randn(4, 3, 96, 96, device=device).contiguous(memory_format=layout)
    labels = torch.randint(1000, (4,), device=device)
    assert_unchanged(model.to(device).train(training), images, labels, layers=53)
