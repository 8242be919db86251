"""Makes setup.py projects from the idioms of real ones, and edits them.

Each library reports a list of tokens, one for every input that went into it. An idiom adds inputs,
and says how to edit them.
"""

import shutil
import textwrap

IDIOMS = {}

_LIBRARY = """#include <stdio.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif
static char said[4000];
__attribute__((visibility("hidden")))
void say(const char* token) { strcat(strcat(said, token), " "); }
const char* tokens(void) { return said; }
#ifdef __cplusplus
}
#endif
"""
_SAY = """#pragma once
#ifdef __cplusplus
extern "C"
#endif
void say(const char*);
#define TEXT(x) #x
#define JOIN(a, b) a##b
#define SAY_AS(n, x) __attribute__((constructor)) static void JOIN(say_, n)(void) { say(TEXT(x)); }
#define SAY(x) SAY_AS(__COUNTER__, x)
"""
_SETUP = """import glob, os, pathlib, shutil, subprocess, sys
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

HERE = os.path.dirname(os.path.abspath(__file__))
sources, macros, includes = ["csrc/base.c", "csrc/main.c"], [], [os.path.join(HERE, "csrc")]
more, link, names, bases = {{}}, {{}}, ["demo._C"], [build_ext]
arguments = dict(name="demo", version="1.0", packages=["demo"], cmdclass={{}})
{code}
extensions = [
    Extension(name, sources, define_macros=macros, include_dirs=includes, **link) for name in names
]
arguments["cmdclass"]["build_ext"] = type("build_ext", tuple(reversed(bases)), more)
setup(ext_modules=extensions, **arguments)
"""


def idiom(function):
    IDIOMS[function.__name__] = function
    return function


class Generated:
    def __init__(self, names, random):
        self.files = {"csrc/base.c": _LIBRARY, "csrc/say.h": _SAY, "demo/__init__.py": ""}
        self.variables, self.links, self.edits, self.random = {}, {}, [], random
        self.idioms, self.runs_programs = names, False
        self._code, self._main, self._count = [], ['#include "say.h"'], 0
        self.source("csrc/plain.h")
        self.main('#include "plain.h"')
        for name in (name for name in IDIOMS if name in names):
            IDIOMS[name](self)
        self.files["csrc/main.c"] = "\n".join(self._main) + "\n"
        self.files["setup.py"] = _SETUP.format(code="\n".join(self._code))

    def token(self):
        self._count += 1
        return f"t{self._count}"

    def code(self, text):
        self._code.append(textwrap.dedent(text))

    def main(self, text):
        self._main.append(text)

    def file(self, name, form="{}"):
        """A file that holds a token, and gets another with each edit."""

        def renew():
            self.files[name] = form.replace("{}", self.token())

        renew()
        self.edits.append(renew)

    def source(self, name):
        self.file(name, '#include "say.h"\nSAY({})\n')

    def sometimes(self, name, form='#include "say.h"\nSAY({})\n'):
        """A file that each edit adds or removes."""

        def toggle():
            if self.files.pop(name, None) is None:
                self.files[name] = form.replace("{}", self.token())

        self.edits.append(toggle)
        if self.random.random() < 0.5:
            toggle()

    def macro(self, name, expression):
        self.code(f'macros.append(("{name}", {expression}))')
        self.main(f"SAY({name})")

    def write(self, root, earlier=()):
        """Brings the folder from the state that had the files `earlier` to this one."""
        for name in {*earlier} - self.files.keys():
            (root / name).unlink()
            if not any((root / name).parent.iterdir()):
                shutil.rmtree((root / name).parent)
        for name, text in self.files.items():
            if name not in earlier or earlier[name] != text:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
        for name, target in self.links.items():
            (root / name).unlink(missing_ok=True)
            (root / name).symlink_to(target)
        return dict(self.files)


@idiom
def torchs_builder(project):
    project.files["csrc/more.cpp"] = "int more;"
    project.code(f"""
        from torch.utils.cpp_extension import BuildExtension
        sources.append("csrc/more.cpp")
        bases[0] = BuildExtension.with_options(use_ninja={project.random.random() < 0.6})
    """)


@idiom
def globbed_sources(project):
    project.files["parts/two/README"] = ""
    project.source("parts/one/src/a.c")
    project.sometimes("parts/two/src/b.c")
    project.code('sources += sorted(glob.glob("parts/*/src/*.c"))')


@idiom
def recursive_glob(project):
    project.sometimes("deep/er/x.extra.c")
    project.code('sources += sorted(map(str, pathlib.Path().rglob("*.extra.c")))')


@idiom
def hidden_file(project):
    project.sometimes(".fast", "{}")
    project.macro("HIDDEN", 'open(".fast").read() if ".fast" in os.listdir() else "slow"')


@idiom
def link_that_is_turned(project):
    project.files |= {"sdk/one/x": "", "sdk/two/x": ""}
    project.links["current"] = "sdk/one"
    project.edits.append(lambda: project.links.update(current="sdk/two"))
    project.macro("SDK", 'os.path.basename(os.path.realpath("current"))')


@idiom
def size_of_a_file(project):
    project.files["table.bin"] = "x"
    project.edits.append(lambda: project.files.update({"table.bin": "xyz"}))
    project.macro("SIZE", 'pathlib.Path("table.bin").stat().st_size')


@idiom
def variable(project):
    project.edits.append(lambda: project.variables.update(DEMO_LEVEL=project.token()))
    project.macro("LEVEL", 'os.environ.get("DEMO_LEVEL", "none")')


@idiom
def helper_module(project):
    project.file("tools/helper.py", "VALUE = '{}'")
    project.files["MANIFEST.in"] = project.files.get("MANIFEST.in", "") + "graft tools\n"
    project.code('sys.dont_write_bytecode = True; sys.path.insert(0, "tools"); import helper')
    project.macro("HELPER", "helper.VALUE")


@idiom
def optional_import(project):
    project.sometimes("site_settings.py", "VALUE = '{}'")
    project.code("""
        sys.dont_write_bytecode = True
        try:
            from site_settings import VALUE as site_value
        except ImportError:
            site_value = "unset"
    """)
    project.macro("SITE", "site_value")


@idiom
def version_file(project):
    project.file("VERSION", "1.0+{}")
    project.code("""
        arguments["version"] = open("VERSION").read()
        pathlib.Path("demo/version.py").write_text(repr(arguments["version"]))
    """)


@idiom
def sets_cpath(project):
    project.files["vendor/README"] = ""
    project.sometimes("vendor/fast.h")
    project.main("#if __has_include(<fast.h>)\n#include <fast.h>\n#endif")
    project.code('os.environ["CPATH"] = os.path.join(HERE, "vendor")')


@idiom
def sets_cflags(project):
    project.file("flags.txt", "-DFROM_FLAGS={}")
    project.main("SAY(FROM_FLAGS)")
    project.code('os.environ["CFLAGS"] = os.environ["CXXFLAGS"] = open("flags.txt").read()')


@idiom
def static_library(project):
    project.file("core/k.h", "#define K {}")
    project.files["core/a.c"] = '#include "k.h"\n#include "../csrc/say.h"\nSAY(K)\nint core;'
    project.files["core/b.c"] = "int unused;"
    project.main("extern int core; int* uses_core = &core;")
    project.code('arguments["libraries"] = [("core", {"sources": ["core/a.c", "core/b.c"]})]')


@idiom
def second_extension(project):
    project.code('names.append("demo._second")')


@idiom
def rewrites_a_header_between_extensions(project):
    project.file("config.in", "SAY({}_NAME)")
    project.main('#include "config.h"')
    project.code("""
        names.append("demo._other")
        class Configure(build_ext):
            def build_extension(self, extension):
                text = open("config.in").read().replace("NAME", extension.name[5:])
                pathlib.Path("csrc/config.h").write_text(text)
                shutil.rmtree(os.path.join(self.build_temp, "csrc"), ignore_errors=True)
                super().build_extension(extension)
        bases.append(Configure)
    """)


@idiom
def generates_into_build_temp(project):
    project.file("kernel.in", '#include "say.h"\nSAY({})\n')
    project.code("""
        class Generate(build_ext):
            def build_extensions(self):
                os.makedirs(self.build_temp, exist_ok=True)
                made = shutil.copy("kernel.in", os.path.join(self.build_temp, "kernel.c"))
                for extension in self.extensions:
                    extension.sources = [*extension.sources, made]
                super().build_extensions()
        bases.append(Generate)
    """)


@idiom
def asks_the_compiler(project):
    project.code("""
        import tempfile
        subprocess.check_output("cc --version | head -n 1", shell=True)
        class Probe(build_ext):
            def build_extensions(self):
                for flag in ("-fno-such-flag", "-fno-common"):
                    with tempfile.TemporaryDirectory() as folder:
                        pathlib.Path(folder, "t.c").write_text("int main() {}")
                        command = ["cc", flag, "-c", f"{folder}/t.c", "-o", f"{folder}/t.o"]
                        if subprocess.run(command, capture_output=True).returncode == 0:
                            self.compiler.define_macro("ACCEPTED", flag[5:])
                super().build_extensions()
        bases.append(Probe)
    """)
    project.main("SAY(ACCEPTED)")


@idiom
def runs_a_generator(project):
    project.runs_programs = True
    project.file("spec.txt", "SAY({})")
    project.main('#include "made.h"')
    project.code('subprocess.check_call(["cp", "spec.txt", "csrc/made.h"])')


@idiom
def step_after_the_link(project):
    project.runs_programs = True
    project.file("stamp.txt", "STAMP-{}")
    call = project.random.choice(["self.spawn(words)", 'os.system(" ".join(words))'])
    project.code(f"""
        class Stamp(build_ext):
            def build_extension(self, extension):
                super().build_extension(extension)
                library = self.get_ext_fullpath(extension.name)
                words = ["objcopy", "--add-section", ".stamp=stamp.txt", library]
                {call}
        bases.append(Stamp)
    """)


@idiom
def copies_from_the_usual_build_folder(project):
    project.code("""
        class Copy(build_ext):
            def run(self):
                super().run()
                for path in glob.glob("build/lib*/demo/_C*.so"):
                    shutil.copy(path, os.path.join(os.path.dirname(path), "copy.so"))
        bases.append(Copy)
    """)


@idiom
def removes_the_build_folder(project):
    project.code('shutil.rmtree("build", ignore_errors=True)')


@idiom
def finds_packages(project):
    project.sometimes("demo/sub/__init__.py", "# {}")
    project.sometimes("demo/module.py", "# {}")
    project.code('arguments["packages"] = find_packages()')


@idiom
def package_data(project):
    project.sometimes("demo/table.json", '"{}"')
    project.code('arguments["package_data"] = {"demo": ["*.json", "*.so"]}')


@idiom
def manifest(project):
    project.sometimes("demo/notes.txt", "{}")
    project.files["MANIFEST.in"] = (
        project.files.get("MANIFEST.in", "") + "global-include *.txt *.h\n"
    )
    project.code('arguments["include_package_data"] = True')


@idiom
def scripts(project):
    project.file("bin/demo-tool", "#!/usr/bin/env python\nprint('{}')\n")
    project.code("""
        arguments["scripts"] = ["bin/demo-tool"]
        arguments["entry_points"] = {"console_scripts": ["demo-main = demo:main"]}
    """)


@idiom
def builds_in_threads(project):
    project.code('arguments["options"] = {"build_ext": {"parallel": 2}} if len(names) == 1 else {}')


@idiom
def own_build_base(project):
    if "copies_from_the_usual_build_folder" not in project.idioms:
        project.files["setup.cfg"] = "[build]\nbuild_base = build/own\n"
    project.sometimes("demo/dropped.py", "# {}")


@idiom
def generates_in_a_pool(project):
    project.runs_programs = True
    project.file("pooled.in", "SAY({})")
    project.main('#include "pooled.h"')
    project.code("""
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(shutil.copy, ("pooled.in", "csrc/pooled.h"))
    """)


@idiom
def makes_a_folder_in_build_temp(project):
    project.runs_programs = True
    project.code("""
        class Unpack(build_ext):
            def run(self):
                os.makedirs(os.path.join(self.build_temp, "unpacked"))
                subprocess.check_call(["touch", os.path.join(self.build_temp, "unpacked/x")])
                super().run()
        bases.append(Unpack)
    """)


@idiom
def tries_a_source_of_its_own(project):
    project.files |= {"checks/have.c": "#include <maybe.h>", "checks/include/README": ""}
    project.sometimes("checks/include/maybe.h", "")
    project.code("""
        class Try(build_ext):
            def build_extensions(self):
                folders = ["checks/include"]
                try:
                    self.compiler.compile(["checks/have.c"], self.build_temp, [], folders)
                    self.compiler.define_macro("HAVE", "yes")
                except Exception:
                    self.compiler.define_macro("HAVE", "no")
                super().build_extensions()
        bases.append(Try)
    """)
    project.main("SAY(HAVE)")
