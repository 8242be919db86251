"""Whole models run all their norms on our kernels, and give the same logits and gradients."""

import copy
import re
import sys
from types import ModuleType

import pytest
import torch
from norms import as_ours, operators_called

import normkernels

pytestmark = pytest.mark.slow

# timm imports torchvision, whose operators no test uses. Beside a CPU build of torch, those of its
# usual wheel do not load, and only this module of it then fails.
sys.modules.setdefault("torchvision._meta_registrations", ModuleType("unused"))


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


def logits_and_gradients(model, inputs):
    output = model(
        **{
            n: t.to(next(model.parameters())) if t.is_floating_point() else t
            for n, t in inputs.items()
        }
    )
    logits = getattr(output, "logits", output).flatten(0, -2)
    loss = torch.nn.functional.cross_entropy(
        logits, torch.arange(len(logits), device=logits.device)
    )
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, parameters)
    buffers = [buffer.flatten() for buffer in model.buffers() if buffer.is_floating_point()]
    return {
        "logits": logits.detach(),
        "gradients": torch.cat([gradient.flatten() for gradient in gradients]),
        **({"buffers": torch.cat(buffers)} if buffers else {}),
    }


def assert_unchanged(model, inputs, way, norms, device):
    """Against the model in float64, we may be off by rounding, or by as much as torch is."""
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    share_branches(model.to(device), {})  # copies of the model share its hooks
    exact = logits_and_gradients(copy.deepcopy(model).double(), inputs)
    theirs = logits_and_gradients(copy.deepcopy(model), inputs)
    if way == "convert":
        reports = []
        normkernels.convert(model, report=reports.append)
        assert [report.converted for report in reports] == [True] * norms
    if way == "nn":
        as_ours(model)
    switch = normkernels.enable(cuda=device == "cuda") if way == "enable" else normkernels.disable()
    with switch, operators_called() as names:
        ours = logits_and_gradients(model, inputs)

    kernel = r"aten::native_\w+_norm" if way == "enable" else r"normkernels::\w+_norm_forward"
    if device == "cpu":  # cuDNN takes some on a GPU
        assert sum(bool(re.fullmatch(kernel, name)) for name in names) == norms
        assert not any(name.startswith("normkernels_original::") for name in names)
    for name, expected in exact.items():
        error, torchs = (
            float((r[name] - expected).norm() / expected.norm()) for r in (ours, theirs)
        )
        print(f"{name}: relative error {error:.1e}, torch's {torchs:.1e}")
        assert error <= max(1e-5, 2 * torchs), name


def pretrained(transformers, kind, name):
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype="float32")


def tokens():
    return torch.randint(30000, (2, 12))


def test_smollm2(transformers, device):
    model = pretrained(transformers, "CausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert_unchanged(model, {"input_ids": tokens()}, "convert", 61, device)


def test_t5(transformers, device):
    model = pretrained(transformers, "Seq2SeqLM", "google-t5/t5-small")
    inputs = {"input_ids": tokens(), "decoder_input_ids": tokens()}
    assert_unchanged(model, inputs, "convert", 32, device)


@pytest.mark.parametrize("family", ["Llama", "Gemma3Text", "Olmo2", "Qwen3"])
def test_16_bit_logits_of_other_families(transformers, family):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, vocab_size=30000)
    model, inputs = transformers.AutoModel.from_config(config).bfloat16().eval(), tokens()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    expected, reports = model(inputs).last_hidden_state, []
    actual = normkernels.convert(model, report=reports.append)(inputs).last_hidden_state
    assert reports
    assert all(report.converted for report in reports)
    assert (actual != expected).float().mean() < 0.1  # another order of casts changes most values


def test_whisper(transformers, device):
    model = pretrained(transformers, "SpeechSeq2Seq", "openai/whisper-tiny")
    inputs = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens()[:1]}
    assert_unchanged(model, inputs, "enable", 22, device)


each_format = pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=str
)


@each_format
def test_convnext(layout, device):
    timm = pytest.importorskip("timm", reason="needs timm")
    model = timm.create_model("convnext_tiny.fb_in1k", pretrained=True)
    images = torch.randn(2, 3, 64, 64).contiguous(memory_format=layout)
    assert_unchanged(model, {"x": images}, "enable", 23, device)


@each_format
@pytest.mark.parametrize("training", [False, True], ids=["evaluation", "training"])
@pytest.mark.parametrize("way", ["enable", "nn"])
def test_resnet50(transformers, way, training, layout, device):
    model = pretrained(transformers, "ImageClassification", "microsoft/resnet-50")
    images = torch.randn(4, 3, 96, 96).contiguous(memory_format=layout)
    assert_unchanged(model.train(training), {"pixel_values": images}, way, 53, device)
