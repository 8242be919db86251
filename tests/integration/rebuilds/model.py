"""A project, its surroundings, and the everyday changes that a user makes to them.

Each change plants a new token such as `v000123`. Loading a library prints the tokens that were
compiled into it, and other files carry theirs as text, so the model knows what a build must show.
"""

import copy
import itertools
import os
import re
import shutil
from abc import ABC, abstractmethod
from pathlib import Path

import tomlkit

from harness import Project, run
from integration.rebuilds.support import Compiler, write

TOKEN = re.compile(r"v\d{6}")
CHANGES = []

_SAY = """#pragma once
extern "C" int puts(const char*);
#define SAY_AS(name, text) static int say_##name = puts(#text);
#define SAY_NUMBERED(number, text) SAY_AS(number, text)
#define SAY(text) SAY_NUMBERED(__COUNTER__, text)
"""
# No wheel is written for a Python module that lacks it.
_INIT_FUNCTION = 'extern "C" [[gnu::visibility("default")]] void* PyInit__C() { return 0; }\n'
_MAIN = """#include <say.h>
#include <listed.h>
#include <outside.h>
#include <torch_release.h>
#include <listed.table>
#include <from_sdk.h>
#include "../vendor/unlisted.h"
#if __has_include(<optional.h>)
#include <optional.h>
#endif
SAY(FROM_COMPILER) SAY(FROM_CXXFLAGS) SAY(FROM_SETTINGS) SAY(USE_FAST) SAY(NDEBUG)
SAY(FROM_SCRIPT)
extern "C" const char* from_archive();
extern "C" const char *from_search(), *from_thin_archive();
static int said = puts(from_archive()) + puts(from_search()) + puts(from_thin_archive());
"""
_HEADERS = ("csrc/include/listed.h", "vendor/unlisted.h")


def change(method):
    CHANGES.append(method.__name__)
    return method


class BasicModel(ABC):
    def __init__(self, folder, real_torch, base_python, random, can_cache):
        self.folder, self.random, self.can_cache = folder, random, can_cache
        self.numbers = itertools.count()
        self.root = folder / "project"
        self.files, self.branch, self.other_branch = {}, "main", None
        self.planted = {}
        """The tokens outside the project, by where they are."""
        self.env = {"USE_CCACHE": int(can_cache and random.random() < 0.5)}
        self.compilers = [Compiler(folder / name) for name in ("one++", "two++")]
        self.pythons = [self._make_target(name, real_torch, base_python) for name in "ab"]
        self.settings = {
            "packages": ["src/demo"],
            "flags": {"USE_FAST": {"default": False}},
            "libraries": {
                "demo._C": {"sources": ["csrc/**/*.cpp"], "include-dirs": ["first", "csrc/include"]}
            },
            "tests": {"check": {"sources": ["check.cpp"], "include-dirs": ["csrc/include"]}},
        }
        self.put("first/say.h", _SAY)
        self.put("csrc/include/say.h", _SAY)
        self.put("check.cpp", "#include <say.h>\n#include <listed.h>\nint main() {}\n")
        self.put("csrc/main.cpp", _MAIN + _INIT_FUNCTION + self.saying())
        self.put("src/demo/__init__.py", "")
        for header in _HEADERS:
            self.put(header, self.saying())
        self._git("init", "--initial-branch=main")
        self.add_source()
        self.edit_header_outside_the_project()
        self.edit_setting()
        self.prepare_surroundings()
        self.change_cxx()
        self.change_cxxflags()
        self.change_ldflags()
        self.upgrade_torch()

    @abstractmethod
    def prepare_surroundings(self):
        """Make the SDK, the script and the thin archive that `_MAIN` and the flags name."""

    @property
    def project(self):
        return Project(self.root, self.pythons[0])

    def tokens(self):
        return set(TOKEN.findall(" ".join([*self.files.values(), *self.planted.values()])))

    def token(self, place=None):
        token = f"v{next(self.numbers):06}"
        if place:
            self.planted[place] = token
        return token

    def saying(self, place=None):
        return f"SAY({self.token(place)})\n"

    def write(self, path, content):
        write(path, content, self.random.choice(["now", "unchanged", "old", "future"]))

    def put(self, name, text):
        self.files[name] = text
        self.write(self.root / name, text)

    def remove(self, name):
        del self.files[name]
        (self.root / name).unlink()

    def toggle(self, name, text):
        self.remove(name) if name in self.files else self.put(name, text)

    def renew(self, name):
        """The same size, and other content."""
        self.put(name, TOKEN.sub(lambda _: self.token(), self.files[name]))

    def pick(self, pattern):
        names = sorted(name for name in self.files if re.fullmatch(pattern, name))
        return self.random.choice(names) if names else None

    def compiled(self, function, token):
        """An object file with a function that returns the token."""
        write(
            self.folder / "part.cpp", f'extern "C" const char* {function}() {{ return "{token}"; }}'
        )
        run("c++", "-fPIC", "-c", "part.cpp", cwd=self.folder)
        return (self.folder / "part.o").read_bytes()

    def archived(self, function, token):
        self.compiled(function, token)
        run("ar", "rcs", "new.a", "part.o", cwd=self.folder)
        return (self.folder / "new.a").read_bytes()

    def save_settings(self):
        document = {"project": {"name": "demo", "version": "1"}, "tool": {"opforge": self.settings}}
        self.put("pyproject.toml", tomlkit.dumps(document))

    @change
    def edit_source(self):
        self.renew(self.pick(r"csrc/.*\.cpp"))

    @change
    def edit_header(self):
        self.renew(self.pick(r"(csrc/include|first)/(listed|optional)\.h"))

    @change
    def edit_unlisted_header(self):
        self.renew("vendor/unlisted.h")

    @change
    def edit_header_outside_the_project(self):
        self.write(self.folder / "outside" / "outside.h", self.saying("outside"))

    @change
    def touch(self):
        os.utime(self.root / self.pick(".*"))

    @change
    def add_source(self):
        folder = self.random.choice(["csrc", "csrc/deep/er"])
        self.put(f"{folder}/part{next(self.numbers)}.cpp", f"#include <say.h>\n{self.saying()}")

    @change
    def remove_source(self):
        if name := self.pick(r"csrc/.*part\d+\.cpp"):
            self.remove(name)

    @change
    def rename_source(self):
        if old := self.pick(r"csrc/.*part\d+\.cpp"):
            new = f"csrc/part{next(self.numbers)}.cpp"
            self.files[new] = self.files.pop(old)
            (self.root / old).rename(self.root / new)

    @change
    def add_or_remove_hiding_header(self):
        self.toggle("first/listed.h", f"#include_next <listed.h>\n{self.saying()}")

    @change
    def add_or_remove_optional_header(self):
        self.toggle("csrc/include/optional.h", self.saying())

    @change
    def add_or_remove_python_file(self):
        self.toggle(f"src/demo/{self.random.choice(['a', 'sub/b'])}.py", f"# {self.token()}\n")

    @change
    def add_or_remove_public_header(self):
        self.toggle(f"public/demo/{self.random.choice('ab')}.h", f"// {self.token()}\n")
        self.settings["headers"] = ["public"] if self.pick("public/.*") else []
        self.save_settings()

    @change
    def add_or_remove_proto(self):
        name = self.random.choice("ab")
        self.toggle(f"proto/{name}.proto", f'syntax = "proto3";\nmessage {self.token()} {{}}\n')
        self.settings["protos"] = {"root": "proto", "package": "demo.proto"}
        if not self.pick("proto/.*"):
            del self.settings["protos"]
        self.save_settings()

    @change
    def edit_proto(self):
        self.renew(name) if (name := self.pick("proto/.*")) else self.add_or_remove_proto()

    def add_or_remove_operators(self):
        """No @change, because their code needs torch's headers and so takes seconds."""
        operator = f"  - schema: {self.token()}() -> int\n    dispatch: {{composite: kernel}}\n"
        self.toggle("ops.yaml", f"version: 1\nnamespace: demo\noperators:\n{operator}")
        self.toggle("csrc/kernel.cpp", "namespace demo { long kernel() { return 0; } }\n")
        if not self.settings.pop("ops", None):
            self.settings["ops"] = "ops.yaml"
        self.save_settings()

    def edit_operators(self):
        self.renew("ops.yaml")

    @change
    def edit_setting(self):
        self.settings["libraries"]["demo._C"]["defines"] = [f"FROM_SETTINGS={self.token()}"]
        self.save_settings()

    @change
    def rename_library_file(self):
        library = self.settings["libraries"]["demo._C"]
        others = [kind for kind in (False, True, "abi3") if kind != library.get("python-module")]
        library["python-module"] = self.random.choice(others)
        self.save_settings()

    @change
    def flip_flag(self):
        name = self.random.choice(["USE_FAST", "DEBUG", "NO_TEST"])
        self.env[name] = 1 - self.env.get(name, 0)

    @change
    def flip_cache(self):
        self.env["USE_CCACHE"] = int(self.can_cache and not self.env["USE_CCACHE"])

    @change
    def change_cxx(self):
        self.compilers.reverse()
        self.env["CXX"] = self.compilers[0].path
        self.upgrade_compiler()

    @change
    def upgrade_compiler(self):
        flags = f"-DFROM_COMPILER={self.token('compiler')} $(cat {self.folder}/script)"
        self.compilers[0].install(flags)

    @change
    def change_cxxflags(self):
        search = (
            f"-I{self.folder}/before -I{self.folder}/outside -isystem {self.folder}/sdk/headers"
        )
        self.env["CXXFLAGS"] = f"{search} -DFROM_CXXFLAGS={self.token('CXXFLAGS')}"

    @change
    def change_ldflags(self):
        self.archive = self.folder / f"lib{next(self.numbers)}.a"
        search = f"-L{self.folder}/before -L{self.folder}/sdk/libraries/../lib -lsearched"
        self.env["LDFLAGS"] = f"{self.archive} {search} {self.folder}/thin/libthin.a"
        self.change_archive_in_ldflags()

    @change
    def change_archive_in_ldflags(self):
        self.write(self.archive, self.archived("from_archive", self.token("archive")))

    @change
    def change_python(self):
        self.pythons.reverse()
        self.planted["torch"] = (self._torch() / "include/torch_release.h").read_text()

    @change
    def upgrade_torch(self):
        version = self.random.choice(["2.13.0", "2.13.1"])
        self.write(self._torch() / "version.py", f"__version__ = '{version}'\n")
        self.write(self._torch() / "include/torch_release.h", self.saying("torch"))

    @change
    def switch_branch(self):
        self._git("read-tree", "--empty")
        self._git("add", "--", *self.files)
        self._git("commit", "--allow-empty", "--message=work")
        left = copy.deepcopy((self.branch, self.files, self.settings))
        if self.other_branch:
            self.branch, self.files, self.settings = self.other_branch
            self._git("checkout", self.branch)
        else:
            self.branch = "other"
            self._git("checkout", "-b", self.branch)
        self.other_branch = left

    @change
    def move_project(self):
        self.root = self.root.rename(self.folder / f"moved {next(self.numbers)}")

    @change
    def copy_project(self):
        hidden = shutil.ignore_patterns(*self.random.choice([[], [".opforge"]]))
        new = self.folder / f"copied-{next(self.numbers)}"
        self.root = shutil.copytree(self.root, new, symlinks=True, ignore=hidden)

    @change
    def delete_folder_of_the_tool(self):
        shutil.rmtree(self.root / self.random.choice(["build", ".opforge"]), ignore_errors=True)

    @change
    def damage_build_folder(self):
        folders = sorted(self.root.glob("build/opforge/cpu-*"), key=os.path.getmtime)[-1:]
        found = [Path(top, n) for f in folders for top, _, names in os.walk(f) for n in names]
        for path in self.random.sample(sorted(found), k=min(6, len(found))):
            self._damage(path)

    @change
    def damage_package(self):
        found = [path for path in sorted(self.root.glob("src/**/*")) if path.is_file()]
        placed = [path for path in found if str(path.relative_to(self.root)) not in self.files]
        placed = [path for path in placed if path.name != "_opforge_placed.json"]
        for path in self.random.sample(placed, k=min(2, len(placed))):
            # Altered text that is no longer produced counts as the user's own, and stays.
            is_never_the_users = path.suffix == ".so" or path.name.startswith("_opforge")
            self._damage(path) if is_never_the_users else path.unlink()

    @change
    def fail_a_build(self):
        name = self.pick(r"csrc/.*\.cpp|csrc/include/listed\.h")
        good = self.files[name]
        self.put(name, "#error broken\n")
        self.project.rebuild(expect=1, **self.env)
        self.put(name, good)

    @change
    def edit_during_the_compile(self):
        name = self.random.choice(["csrc/main.cpp", *_HEADERS])
        self.renew("csrc/main.cpp")
        at_first = self.files[name]
        self.files[name] = TOKEN.sub(self.token(), at_first)
        moment = self.random.choice(["before", "after"])
        self.compilers[0].write_once(moment, "csrc/main.cpp", self.root / name, self.files[name])
        assert "changed during the build" in self.project.rebuild(**self.env).output
        if self.random.random() < 0.5:
            self.put(name, at_first)

    def _damage(self, path):
        content = path.read_bytes()
        damaged = self.random.choice([None, content[: len(content) // 2], bytes(len(content))])
        path.unlink() if damaged is None else self.write(path, damaged)

    def _git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        places = (f"--git-dir={self.folder}/git", f"--work-tree={self.root}")
        run("git", *identity, *places, *arguments, cwd=self.root, GIT_CONFIG_GLOBAL=os.devnull)

    def _torch(self):
        return next(self.pythons[0].parent.parent.glob("lib/*/site-packages/torch"))

    def _make_target(self, name, real_torch, base_python):
        """An environment whose torch has the real one's files, and one header of its own."""
        run(base_python, "-m", "venv", "--without-pip", self.folder / name)
        torch = next((self.folder / name).glob("lib/*/site-packages")) / "torch"
        write(torch / "__init__.py", "")
        write(torch / "version.py", "__version__ = '2.13.0'\n")
        write(torch / "include/torch_release.h", self.saying())
        (torch / "lib").symlink_to(real_torch / "lib")
        torch.with_name("torchgen").symlink_to(real_torch.with_name("torchgen"))
        for entry in (real_torch / "include").iterdir():
            (torch / "include" / entry.name).symlink_to(entry)
        return self.folder / name / "bin" / "python"
