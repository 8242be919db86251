"""What earlier releases offered and stored still works. compatibility/README.md has the data."""

import base64
import importlib
import inspect
import io
import json
import operator
import pickle
import zlib
from pathlib import Path

import pytest
import torch
from compatibility.layers import Offset, Scaled
from norms import operators_called
from torch.testing import assert_close

import normkernels
from normkernels.serving import LayerStatistics

RELEASES = sorted(Path(__file__).with_name("compatibility").glob("[0-9]*"))
TENSORS = {"mean": "running_mean", "variance": "running_var", "weight": "weight", "bias": "bias"}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def model(release):
    return torch.load(unpacked(release, "model"), weights_only=False)


@pytest.fixture
def messages(release):
    pytest.importorskip("google.protobuf")
    return {name: bytes.fromhex(text) for name, text in read(release, "messages").items()}


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


def unpacked(release, name):
    text = (release / f"{name}.zlib.base64").read_bytes()
    return io.BytesIO(zlib.decompress(base64.decodebytes(text)))


def assert_same_output(release, model, key="output"):
    results = read(release, "results")
    output = model(torch.tensor(results["input"]))
    # Rounding differs between instruction sets, and nine layers pass it on.
    assert_close(output, torch.tensor(results[key]), rtol=1e-4, atol=1e-4)


def assert_same_quantized_output(release, statistics):
    results = read(release, "results")
    input = torch.tensor(results["quantized_input"], dtype=torch.int8)
    assert statistics.quantized_batch_norm(input).tolist() == results["quantized_output"]


def test_there_is_a_release_to_compare_with():
    assert RELEASES


def test_functions_accept_every_call_that_they_did(release):
    for name, then in read(release, "signatures").items():
        now = inspect.signature(operator.attrgetter(name)(normkernels)).parameters.values()
        by_keyword = [old.removeprefix("*, ") for old in then if old.startswith("*, ")]
        assert {f"{new.name}={new.default!r}" for new in now} >= set(by_keyword), name
        then = then[: len(then) - len(by_keyword)]
        assert len(now) >= len(then), name
        for old, new in zip(then, now, strict=False):
            assert new.kind is new.POSITIONAL_OR_KEYWORD, f"{name}: {new}"
            # A required parameter may gain a default.
            assert old in (new.name, f"{new.name}={new.default!r}"), f"{name}: {new}"
        for added in list(now)[len(then) :]:
            is_variadic = added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)
            assert is_variadic or added.default is not added.empty, f"{name}: {added}"


def test_a_star_import_gives_every_name_that_it_did(release):
    for name in read(release, "signatures"):
        first, *rest = name.split(".")
        assert first in normkernels.__all__
        assert not rest or rest[0] in getattr(normkernels, first).__all__
    assert "FORMAT_VERSION" in normkernels.serving.__all__
    assert normkernels.serving.FORMAT_VERSION >= 1


def test_operators_accept_every_call_that_they_did(release):
    for name, text in read(release, "schemas").items():
        now = getattr(torch.ops.normkernels, name.partition("::")[2]).default._schema
        then = torch._C.parse_schema(text)
        assert now.is_backward_compatible_with(then), f"{now} was {then}"
        # torch's own check lets a default change.
        for old, new in zip(then.arguments, now.arguments, strict=False):
            if old.has_default_value():
                assert new.has_default_value(), f"{now} was {then}"
                assert new.default_value == old.default_value, f"{now} was {then}"


def test_build_info_keeps_its_keys():
    keys = {"version", "variant", "abi", "torch", "compiler", "flags", "cuda", "cuda_archs"}
    keys |= {"platform", "libraries", "rocm", "rocm_archs"}
    assert normkernels.build_info().keys() >= keys | {"loaded", "isa"}


def test_the_report_of_convert_keeps_its_fields():
    reports = []
    normkernels.convert(torch.nn.Sequential(Scaled(3)), report=reports.append)
    assert [report[:4] for report in reports] == [("0", "Scaled", True, "")]
    assert reports[0]._fields[:4] == ("name", "class_name", "converted", "reason")


def test_the_package_keeps_the_files_that_other_programs_use():
    package = Path(normkernels.__file__).parent
    for name in ("include/normkernels/layer.h", "include/normkernels/ops.h", "_selfcheck.py"):
        assert (package / name).is_file()
    assert (package / "proto/statistics.proto").is_file()
    assert (package / "share/cmake/normkernels/normkernelsConfig.cmake").is_file()


def test_a_pickled_model_gives_the_same_output_and_trains(release, model):
    for name in read(release, "messages"):
        assert type(getattr(model, name)) is getattr(normkernels.nn, name)
        assert isinstance(getattr(model, name), getattr(torch.nn, name))
    assert_same_output(release, model)
    model.train()(torch.randn(2, 4, 3)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_pickled_model_reverts_and_gives_the_same_output_under_enable(release, model):
    normkernels.revert(model)
    for name in read(release, "messages"):
        assert type(getattr(model, name)) is getattr(torch.nn, name)
    with normkernels.enable():
        assert_same_output(release, model)
        with normkernels.disable():
            assert_same_output(release, model)


@pytest.mark.parametrize(
    "release",
    [folder for folder in RELEASES if (folder / "handwritten.zlib.base64").exists()],
    ids=lambda folder: folder.name,
)
def test_pickled_handwritten_norms_stay_converted_and_revert(release):
    model = torch.load(unpacked(release, "handwritten"), weights_only=False)
    assert_same_output(release, model, "handwritten_output")
    for layer in model:
        with operators_called() as names:
            layer(torch.ones(2, 3))
        assert any(name.startswith("normkernels::") for name in names)
    assert [type(layer) for layer in normkernels.revert(model)] == [Scaled, Offset]
    assert_same_output(release, model, "handwritten_output")


def test_a_state_dict_loads_into_new_modules(release, model):
    tracking = {"eps": 0.01, "affine": True, "track_running_stats": True}
    model.LayerNorm = normkernels.nn.LayerNorm([4, 3])
    model.RMSNorm = normkernels.nn.RMSNorm([3])
    model.GroupNorm = normkernels.nn.GroupNorm(2, 4, eps=0.01)
    for name in (f"{kind}Norm{rank}d" for kind in ("Batch", "Instance") for rank in (1, 2, 3)):
        setattr(model, name, getattr(normkernels.nn, name)(4, **tracking))
    model.load_state_dict(torch.load(unpacked(release, "state_dict"), weights_only=True))
    assert_same_output(release, model.eval())


def test_an_exported_program_gives_the_same_output(release):
    if torch.__version__ < (written_by := read(release, "results")["torch"].partition("+")[0]):
        pytest.skip(f"torch does not promise to read what the later torch {written_by} exported")
    program = torch.export.load(unpacked(release, "program"))
    assert "torch.ops.normkernels" in program.graph_module.code
    assert_same_output(release, program.module())
    program = program.run_decompositions(normkernels.decomposition_table())
    assert "torch.ops.normkernels" not in program.graph_module.code
    assert_same_output(release, program.module())


def test_statistics_messages_restore_the_model(release, model, messages):
    for tensor in model.state_dict().values():
        tensor.fill_(1)
    for name, data in messages.items():
        getattr(model, name).eps = 1.0
        LayerStatistics.from_bytes(data).load_into(getattr(model, name))
    assert_same_output(release, model)


def test_statistics_messages_keep_every_field(release, model, messages):
    layers = {name: LayerStatistics.from_bytes(data) for name, data in messages.items()}
    for name, layer in layers.items():
        module = getattr(model, name)
        assert layer.eps == module.eps
        for field, attribute in TENSORS.items():
            tensor = getattr(module, attribute, None)
            expected = None if tensor is None else tensor.double()
            assert_close(getattr(layer, field), expected, rtol=0, atol=0)
    kinds = {"layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm"}
    assert {layer.kind for layer in layers.values()} == kinds
    assert (layers["LayerNorm"].shape, layers["GroupNorm"].groups) == ((4, 3), 2)
    quantized = layers["BatchNorm1d"]
    assert (quantized.input_quantization, quantized.output_quantization) == ((0.05, -3), (0.1, 7))
    assert_same_quantized_output(release, quantized)


def test_the_generated_message_keeps_its_names(messages):
    message = importlib.import_module("normkernels.proto.statistics_pb2").LayerStatistics
    numbers = {field.name: field.number for field in message.DESCRIPTOR.fields}
    fields = ["format_version", "kind", "eps", "shape", "groups", *TENSORS]
    fields += ["input_quantization", "output_quantization"]
    assert [numbers[name] for name in fields] == list(range(1, 12))
    kinds = ["LAYER_NORM", "RMS_NORM", "BATCH_NORM", "GROUP_NORM", "INSTANCE_NORM"]
    assert [message.Kind.Value(kind) for kind in kinds] == [1, 2, 3, 4, 5]
    assert message.DESCRIPTOR.full_name == "normkernels.LayerStatistics"
    quantization = message.FromString(messages["BatchNorm1d"]).input_quantization
    assert (quantization.scale, quantization.zero_point) == (0.05, -3)


def test_pickled_statistics_give_the_same_output(release):
    assert_same_quantized_output(release, pickle.load(unpacked(release, "statistics")))
