"""Bad arguments to torch.ops.normkernels: the kernels and the fake kernels refuse the same ones."""

import pytest
import torch
from samples import COMPOSITES, NATIVES, OPS, each_op, moved, sample, tensor_names

ROW_OPS = [name for name in NATIVES if "layer" in name or "rms" in name]
FEATURE_OPS = [name for name in NATIVES if name not in ROW_OPS]


def assert_refused(op, arguments, message):
    for attempt in arguments, moved(arguments, "meta"):
        with pytest.raises(RuntimeError, match=message):
            op(**attempt)


def others(arguments):
    return [name for name in tensor_names(arguments) if name != "input"]


@each_op(NATIVES)
def test_wrong_shape_of_any_tensor(op, device):
    arguments = sample(op, device)
    for name in others(arguments):
        tensor = arguments[name]
        for wrong in tensor[..., 1:], tensor[None], tensor[:0], tensor.sum():
            assert_refused(op, arguments | {name: wrong}, f"{name} must have shape")


@each_op(NATIVES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int32, torch.bool])
def test_wrong_type_of_any_tensor(op, dtype, device):
    arguments = sample(op, device)
    for name in others(arguments):
        wrong = arguments | {name: arguments[name].to(dtype)}
        assert_refused(op, wrong, f"{name} must be of type")


@each_op(NATIVES)
@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64, torch.float8_e4m3fn])
def test_unsupported_type_of_input(op, dtype, device):
    arguments = sample(op, device)
    wrong = {name: arguments[name].to(dtype) for name in tensor_names(arguments)}
    assert_refused(op, arguments | wrong, "must be of type")


def test_parameters_share_one_type(device):
    op = OPS.layer_norm_forward.default
    arguments = sample(op, device, torch.float16)
    assert_refused(op, arguments | {"weight": arguments["weight"].float()}, "bias must be of type")


@each_op(NATIVES)
def test_any_tensor_on_another_device(op, device):
    arguments = sample(op, device)
    for name in tensor_names(arguments):
        for other in {"meta", "cpu"} - {device}:
            with pytest.raises(RuntimeError, match="same device"):
                op(**arguments | {name: arguments[name].to(other)})


@each_op(NATIVES)
def test_tensor_without_storage(op, device):
    for name in tensor_names(sample(op, device)):
        arguments = sample(op, device)
        arguments[name].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match=f"{name} has no storage"):
            op(**arguments)


@each_op(NATIVES)
def test_none_for_a_required_tensor(op, device):
    arguments = sample(op, device)
    for argument in op._schema.arguments:
        if str(argument.type) == "Tensor":
            with pytest.raises(RuntimeError, match=f"{argument.name} must be a tensor"):
                op(**arguments | {argument.name: None})


def test_sparse_input():
    with pytest.raises(RuntimeError, match=r"(?i)sparse"):
        OPS.layer_norm_forward(torch.eye(3).to_sparse(), [3], None, None, 1e-5)


@each_op(ROW_OPS)
@pytest.mark.parametrize("shape", [[], [4], [-5], [10], [5, 2], [1, 3, 4, 2, 5]])
def test_wrong_normalized_shape(op, shape, device):
    assert_refused(op, sample(op, device) | {"normalized_shape": shape}, "normalized_shape")


@each_op(FEATURE_OPS)
def test_input_without_channels(op, device):
    arguments = sample(op, device)
    arguments["input"] = arguments["input"].flatten()
    assert_refused(op, arguments, r"input must be \[batch, channels")


@each_op(["group_norm_forward", "group_norm_backward"])
@pytest.mark.parametrize("groups", [0, -2, 3, 8])
def test_wrong_number_of_groups(op, groups, device):
    assert_refused(op, sample(op, device) | {"num_groups": groups}, "num_groups must be")


@each_op([name for name in NATIVES if name.endswith("_backward")])
def test_wrong_output_mask(op, device):
    arguments = sample(op, device)
    assert_refused(op, arguments | {"weight": None}, "absent parameter")
    assert_refused(op, arguments | {"output_mask": [True]}, r"[23] (entries|bools)")


def test_half_of_the_running_statistics(device):
    op = OPS.batch_norm_forward.default
    for name in "running_mean", "running_var":
        assert_refused(op, sample(op, device) | {name: None}, "given together")


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("scale", scale) for scale in (0.0, -1.0, torch.inf, torch.nan)),
        *(("zero_point", zero_point) for zero_point in (128, -129, 2**32)),
    ],
)
def test_wrong_quantization(side, field, value, device):
    op, name = OPS.quantized_batch_norm.default, f"{side}_{field}"
    assert_refused(op, sample(op, device) | {name: value}, f"{name} must be")


@each_op(COMPOSITES)
def test_composites_pass_errors_on(op, device):
    arguments = sample(op, device)
    # Before 2.13, torch's C interface prints the message instead of handing it to its caller.
    message = "weight must have shape" if torch.__version__ >= "2.13" else None
    assert_refused(op, arguments | {"weight": arguments["weight"][1:]}, message)


def test_running_out_of_memory_keeps_torchs_words(device):
    # Tools that search for a batch size recognize the error by them.
    huge = torch.ones(1, device=device).expand(2**50, 4)
    expected = torch.OutOfMemoryError if device == "cuda" else RuntimeError
    with pytest.raises(expected, match=r"DefaultCPUAllocator: can't allocate|CUDA out of memory"):
        OPS.layer_norm_forward(huge, [4], None, None, 1e-5)
