"""A converted layer computes what its code says, also after that has been changed."""

import copy
import pickle
import random
import types

import pytest
import torch
from norms import operators_called

from normkernels import convert

SETTINGS = {"power": -0.5}


def mean_square(x):
    return x.pow(2).mean(-1, keepdim=True)


class Base(torch.nn.Module):
    factor = 1

    def unit(self, x):
        return x * (mean_square(x) + self.config.eps).pow(SETTINGS["power"]) * self.factor


class Norm(Base):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8))
        self.config, self.offset = types.SimpleNamespace(eps=1e-5), 1

    def forward(self, x):
        return self.unit(x) * (self.weight + self.offset) * getattr(self, "boost", 1)


PATCHES = {
    "forward": lambda _: (Norm, "forward", lambda self, x: self.weight * x),
    "its code": lambda _: (Norm.forward, "__code__", (lambda self, x: x).__code__),
    "an inherited method": lambda _: (Base, "unit", lambda self, x: x),
    "an override": lambda _: (Norm, "unit", lambda self, x: x),
    "an override in the converted class": lambda layer: (type(layer), "unit", lambda self, x: x),
    "a new parameter": lambda layer: (layer, "boost", torch.nn.Parameter(torch.tensor(2.0))),
    "a method of the instance": lambda layer: (layer, "unit", lambda x: x),
    "a class attribute": lambda _: (Base, "factor", 2),
    "an attribute": lambda layer: (layer, "offset", 0),
    "a new attribute": lambda layer: (layer, "boost", 2),
    "a configuration": lambda layer: (layer.config, "eps", 0.5),
    "a function": lambda _: (globals(), "mean_square", torch.ones_like),
    "an entry": lambda _: (SETTINGS, "power", -1.0),
}


def uses_kernel(layer):
    with operators_called() as names:
        layer(torch.ones(2, 8))
    return any(name.startswith("normkernels::") for name in names)


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_takes_effect_and_can_be_undone(name):
    layer, x = convert(Norm()), torch.randn(2, 8)
    before = layer(x)
    owner, key, value = PATCHES[name](layer)
    with pytest.MonkeyPatch.context() as patch:
        if isinstance(owner, dict):
            patch.setitem(owner, key, value)
        else:
            patch.setattr(owner, key, value, raising=False)
        for patched in layer, copy.deepcopy(layer):
            assert torch.equal(patched(x), Norm.forward(layer, x))
        assert not torch.allclose(layer(x), before)
    assert uses_kernel(layer)


def test_converting_again_examines_the_patched_layer():
    layer, x = convert(Norm()), torch.randn(2, 8)
    layer.offset = 0
    assert uses_kernel(convert(layer))
    torch.testing.assert_close(layer(x), Norm.forward(layer, x))


def test_a_pickle_follows_the_class_that_it_is_loaded_with(monkeypatch):
    stored, x = pickle.dumps(convert(Norm())), torch.randn(2, 8)
    assert uses_kernel(pickle.loads(stored))
    monkeypatch.setattr(Base, "factor", 2)
    layer = pickle.loads(stored)
    assert torch.equal(layer(x), Norm.forward(layer, x))


def test_a_layer_that_reads_a_plain_tensor_is_skipped():
    class OtherNorm(Norm):
        @property
        def factor(self):
            return self.scale

    layer, reports = OtherNorm(), []
    layer.scale = torch.ones(())
    assert type(convert(layer, report=reports.append)) is OtherNorm
    assert "`scale`" in reports[0].reason


@pytest.mark.parametrize("declare", ["__setattr__", "register_parameter", "register_module"])
def test_what_takes_the_place_of_none_takes_effect(declare):
    class WithRoom(Norm):
        def forward(self, x):
            y = super().forward(x)
            return y if self.more is None else y + 1

    layer, x = WithRoom(), torch.randn(2, 8)
    getattr(layer, declare)("more", None)
    assert uses_kernel(convert(layer))
    before = layer(x)
    layer.more = torch.nn.ReLU() if "module" in declare else torch.nn.Parameter(torch.ones(1))
    torch.testing.assert_close(layer(x), before + 1)


def test_a_class_that_is_derived_from_the_converted_one_counts():
    layer, x = convert(Norm()), torch.randn(2, 8)
    before = layer(x)

    class Doubled(type(layer)):
        factor = 2

    layer.__class__ = Doubled
    for same in layer, copy.deepcopy(layer), convert(copy.deepcopy(layer)):
        assert isinstance(same, Doubled)
        torch.testing.assert_close(same(x), 2 * before)


SEEN = []


def fill_buffer(self, x):
    self.scale = x.square().mean()
    return x


def fill_entry(self, x):
    self.entries["last"] = x.sum()
    return x


def collect(self, x):
    SEEN.append(x.sum())
    return x


def draw(self, x):
    return x.sum() * x if random.random() < 0.5 else x


def tell(self, x):
    print("called")
    return x


@pytest.mark.parametrize("forward", [fill_buffer, fill_entry, collect, draw, tell])
def test_another_layer_keeps_no_trace_of_being_examined(forward, capsys):
    layer = type("Other", (torch.nn.Module,), {"forward": forward})()
    layer.register_buffer("scale", None)
    layer.entries, numbers = {}, random.getstate()
    convert(layer)
    assert (layer.scale, layer.entries, SEEN, capsys.readouterr().out) == (None, {}, [], "")
    assert random.getstate() == numbers
