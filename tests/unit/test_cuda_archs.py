import pytest

from opforge.base.errors import ConfigError
from opforge.toolchain.accelerators.cuda import Cuda, architectures
from opforge.toolchain.accelerators.interface import Toolkit

SUPPORTED = ["7.5", "8.0", "8.6", "8.9", "9.0", "9.0a", "10.0", "10.0f", "12.0", "15.2"]
CUDA = Cuda()
NVCC = Toolkit(CUDA, "/cuda/bin/nvcc", "/bin/c++", "/cuda", "13.0", "id", SUPPORTED)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("8.0;9.0+PTX", "8.0 9.0+PTX"),
        (" 9.0, 8.0 ;; 8.0\n", "8.0 9.0"),
        ('"8.0 8.6 + ptx"', "8.0 8.6+PTX"),
        ("sm_80 SM90a sm_100f 120", "8.0 9.0a 10.0f 12.0"),
        ("80-real;90-virtual;compute_86", "8.0 8.6+PTX 9.0+PTX"),
        ("9.0a+PTX 9.0a", "9.0a+PTX"),
        ("Ampere;Hopper", "8.0 8.6+PTX 9.0+PTX"),
        ("12.0 7.5 10.0", "7.5 10.0 12.0"),
        ("15.2", "15.2"),
        ("All", "7.5 8.0 9.0 10.0 12.0+PTX"),
    ],
)
def test_spellings(text, expected):
    assert CUDA.parse_architectures(text, NVCC) == tuple(expected.split())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("7.0", "asks for 7.0, which nvcc 13.0 cannot build"),
        ("Volta", "it supports: 7.5 8.0"),
        ("8.0a", "asks for 8.0a"),
        ("Amper", "did you mean ampere"),
        ("8", "no architecture"),
        ("8.0.1", "no architecture"),
        ("+PTX", "no architecture"),
        (";", "names no architecture"),
    ],
)
def test_refusals(text, complaint):
    with pytest.raises(ConfigError) as caught:
        CUDA.parse_architectures(text, NVCC)
    assert complaint in str(caught.value)


def test_the_broad_list_follows_the_toolkit():
    older = NVCC._replace(architectures=["7.0", "7.5", "8.0", "9.0"])
    assert CUDA.wheel_architectures(older) == ("7.5", "8.0", "9.0+PTX")


def test_local_gpus():
    assert CUDA.local_architectures(["9.0", "8.6", "9.0"], NVCC) == ("8.6", "9.0")
    assert CUDA.local_architectures([], NVCC) == ("7.5+PTX",)
    assert CUDA.local_architectures(["20.0"], NVCC) == ("7.5+PTX",)


def test_nvcc_flags():
    assert architectures.nvcc_flags(["9.0a", "12.0+PTX"]) == [
        "--generate-code=arch=compute_90a,code=sm_90a",
        "--generate-code=arch=compute_120,code=sm_120",
        "--generate-code=arch=compute_120,code=compute_120",
    ]
