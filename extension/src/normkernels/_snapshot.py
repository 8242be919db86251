"""Notices when a layer's code, or anything that it reads, is no longer what was examined."""

import dis
import random
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils import parametrize

from ._form import NotRecognized

_CONSTANT = (
    *(type(None), int, float, str, bytes, torch.dtype, torch.device),
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.MemberDescriptorType),
)
# Where a wrapper of Python's own keeps what it calls.
_WRAPPED = ("fget", "func", "__func__", "__self__")
# Where a module keeps the attributes that are not in its `__dict__`.
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_STORING = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "append", "extend", "insert"}


def _names_in(code: types.CodeType) -> Iterator[str]:
    """Also its strings, any of which may go to `getattr`."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


def _is_torchs(name: Any) -> bool:
    return str(name).partition(".")[0] in ("torch", "builtins")


def _holds_constants(container: Any) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return all(isinstance(item, _CONSTANT) for item in items)


class Snapshot:
    """What can be reached from a layer's `forward` by the names in the code on the way.

    `live` names the attributes that each call reads anew. `subclass` is the class that the layer
    is about to get. A pickle holds None in a snapshot's place.
    """

    def __init__(self, module: torch.nn.Module, live: set[Any], subclass: Any = object) -> None:
        self._class, self.names, self._strings = subclass, {"forward"}, set[str]()
        self.stores = False
        """Whether that code may change an attribute, a global or a list."""
        self._reached: dict[int, Any] = {id(module): None, id(type(module)): type(module)}
        # Each has a value as it was, after where it is found.
        self._items: dict[tuple[int, str], tuple[Mapping[str, Any], str, Any]] = {}
        self._attributes: dict[int, tuple[Any, str, Any]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        own, size = vars(module), None
        while size != (size := (len(self.names), len(self._reached))):
            for name in self.names & own.keys() - live:
                self._reach(name, own[name])
            for owner in list(self._reached.values()):
                self._look_into(owner)
        # An attribute that is set later would hide a method, or the default of a `getattr`.
        names = self.names - live - {"forward"}
        of_class = {n for n in names if n in self._strings or (id(type(module)), n) in self._items}
        for name in of_class:
            self._items[id(subclass), name] = vars(subclass), name, None
        used = of_class | names & {*own, *(name for kind in _REGISTRIES for name in own[kind])}
        self._checks: tuple[Any, ...] = (
            tuple((name, own.get(name)) for name in used),
            *(tuple(found.values()) for found in (self._items, self._attributes, self._containers)),
        )

    def holds_for(self, module: torch.nn.Module) -> bool:
        """Each call of the layer asks this, so it has plain loops."""
        own, items, attributes, containers = self._checks
        if type(module) is not self._class and (
            parametrize.type_before_parametrizations(module) is not self._class
        ):
            return False
        for name, value in own:
            if module.__dict__.get(name) is not value:
                return False
            for kind in _REGISTRIES if value is None else ():
                if module.__dict__[kind].get(name) is not None:
                    return False
        for namespace, name, value in items:
            if (namespace[name] if name in namespace else None) is not value:  # noqa: SIM401
                return False
        for owner, name, value in attributes:
            if getattr(owner, name) is not value:
                return False
        return not containers or all(now == before for now, before in containers)

    def __deepcopy__(self, memo: Any) -> "Snapshot":
        return self

    def __reduce__(self) -> Any:
        return type(None), ()

    def _reach(self, name: str, value: Any) -> None:
        if isinstance(getattr(value, "__self__", value), random.Random):
            raise NotRecognized(f"it draws random numbers with `{name}`")
        if isinstance(value, tuple):
            for item in value:
                self._reach(name, item)
        elif isinstance(value, dict | list | set) and _holds_constants(value):
            self._containers[id(value)] = value, value.copy()
        elif not isinstance(value, _CONSTANT):
            has_attributes = hasattr(value, "__dict__") or isinstance(value, property)
            if isinstance(value, torch.Tensor | dict | list | set) or not has_attributes:
                raise NotRecognized(f"it reads `{name}`, which could change unnoticed")
            self._reached.setdefault(id(value), value)

    def _record(self, owner: Any, namespace: Mapping[str, Any], name: str) -> None:
        self._items[id(owner), name] = namespace, name, namespace.get(name)
        self._reach(name, namespace.get(name))

    def _look_into(self, owner: Any) -> None:
        if isinstance(owner, types.FunctionType):
            return self._look_into_function(owner)
        if isinstance(owner, type):
            bases = [base for base in owner.__mro__ if not _is_torchs(base.__module__)]
            namespaces = [vars(base) for base in bases]
            present = {name for namespace in namespaces for name in namespace}
            for base, namespace in zip(bases, namespaces, strict=True):
                for name in self.names & (present | self._strings):
                    self._record(base, namespace, name)
        elif owner is not None:
            attributes = getattr(owner, "__dict__", {})
            is_torchs = isinstance(owner, types.ModuleType) and _is_torchs(owner.__name__)
            for name in self.names & attributes.keys():
                if attributes[name] is owner:
                    continue
                if not is_torchs or isinstance(attributes[name], types.FunctionType | type(torch)):
                    self._record(owner, attributes, name)
            if not isinstance(owner, types.ModuleType):
                self._reach("__class__", type(owner))
                for name in _WRAPPED:
                    self._reach(name, getattr(owner, name, None))
        return None

    def _look_into_function(self, function: types.FunctionType) -> None:
        if _is_torchs(function.__globals__.get("__name__")):
            return
        code, namespace = function.__code__, function.__globals__
        self.names.update(_names_in(code))
        operations = (item.opname for item in dis.get_instructions(code))
        self.stores |= not _STORING.isdisjoint((*operations, *code.co_names))
        self._strings.update(set(_names_in(code)) & set(code.co_consts))
        self._attributes[id(function)] = function, "__code__", code
        for name in namespace.keys() & _names_in(code):
            self._record(namespace, namespace, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._attributes[id(cell)] = cell, "cell_contents", cell.cell_contents
            self._reach(name, cell.cell_contents)
