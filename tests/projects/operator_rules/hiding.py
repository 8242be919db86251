"""Runs in the target: `python hiding.py NAME CHECK...` runs checks.py as if torch lacked NAME.

Only opforge's modules miss it, since a torch that drops a name no longer uses it itself.
"""

import inspect
import operator
import runpy
import sys
from pathlib import Path

import torch


def refuse_to_opforge(name):
    caller = sys._getframe(2)
    if "._opforge" not in caller.f_globals.get("__name__", ""):
        return
    # torch's C++ has no frame of its own, so the caller must spell the name too.
    if name in repr([caller.f_code.co_names, caller.f_code.co_consts, caller.f_locals.get("name")]):
        asked.append(name)
        raise AttributeError(name)


class Hidden:
    """Takes the place of an attribute of a class, or of its instances."""

    def __init__(self, name, original=None):
        self.name, self.original = name, original

    def __get__(self, instance, owner=None):
        refuse_to_opforge(self.name)
        if self.original is None:
            return self if instance is None else vars(instance)[self.name]
        bind = getattr(type(self.original), "__get__", None)
        return bind(self.original, instance, owner) if bind else self.original

    def __set__(self, instance, value):
        vars(instance)[self.name] = value


asked = []
path, _, name = sys.argv.pop(1).rpartition(".")
holder = operator.attrgetter(path)(torch)
if inspect.ismodule(holder):
    holder.__class__ = type("Module", (type(holder),), {name: Hidden(name)})
else:
    setattr(holder, name, Hidden(name, inspect.getattr_static(holder, name, None)))
runpy.run_path(str(Path(__file__).with_name("checks.py")))
assert asked, f"nothing asked for {name}"
