import codecs

import pytest

from opforge.base import limits
from opforge.base.errors import ConfigError
from opforge.project.loading import load


def complaint(project):
    with pytest.raises(ConfigError) as caught:
        load(project.root)
    assert "pyproject.toml" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("min-torch", "min_torch", "did you mean 'min-torch'?"),
        ("include-dirs", "include-dir", """in tool.opforge.libraries."demo._C"\n"""),
        ("tool.opforge", "tool.opfroge", "rename [tool.opfroge]"),
        ('"stable"', '"stabel"', "did you mean 'stable'?"),
        ('"2.10"', "2.10", "min-torch must be a string"),
        ('"2.10"', '"2.4"', "the stable ABI starts at 2.10"),
        ('"2.10"', '">=2.10"', 'write it like "2.10"'),
        ('["csrc/**/*.cpp"]', '"csrc/**/*.cpp"', 'write ["csrc/**/*.cpp"]'),
        ("csrc/**/*.cpp", "csrc/*.cc", "'csrc/*.cc' matches no source file"),
        ('["csrc/**/*.cpp"]', "[]", "has no sources"),
        ('"csrc/**/*.cpp"', '"csrc/*.cpp", "!csrc/*"', "no source file"),
        ("csrc/include", "csrc/inc", "no such folder"),
        ("src/demo", "lib/demo", "no such folder"),
        ('"demo._C"', '"dmeo._C"', "did you mean 'demo'?"),
        ('"demo._C"', '"demo.my-lib"', "could not import"),
        ('"demo._C"', "demo._C", 'write "demo._C" in quotes'),
        ("default = false", 'default = "no"', "must be true or false"),
        ('name = "demo"', "", 'write `name = "my-extension"`'),
        ('name = "demo"', 'name = "my demo"', "Invalid project name"),
        ('version = "1.0"', "", 'write `version = "0.1.0"`'),
        ('version = "1.0"', 'version = "one"', "project.version"),
        ('version = "1.0"', 'version = "1.0"\ndependencies = ["a b"]', "project.dependencies"),
        ('abi = "stable"', 'abi = "stable', "line 11"),
        ('version = "1.0"', 'version = "1.0"\ndependencies = "numpy"', "write a list"),
        ('version = "1.0"', 'version = "1.0"\noptional-dependencies = []', "optional-dependencies"),
        ('version = "1.0"', 'version = "1.0"\nreadme = "README.md"', "no such file"),
        (
            'version = "1.0"',
            "[tool.setuptools.dynamic]\nversion.file = 'V'",
            'dynamic = ["version"]',
        ),
        (
            'version = "1.0"',
            "dynamic = ['version']\n[tool.setuptools.dynamic]\nversion.file = 'VERSION'",
            "names 'VERSION', but there is no such file",
        ),
        ("[project]", "[tool]\nsetuptools = 1\n[project]", "tool.setuptools must be a table"),
        ("[project]", "backend-path = '.'\n[project]", 'write ["."]'),
        ("csrc/**/*.cpp", r"csrc\u0000/*.cpp", "NUL"),
        ('abi = "stable"', 'build-torch = "2.13"', 'write it like "torch==2.13.0"'),
        ('"src/demo"', '"src/demo", "src/demo/sub"', "its subpackages come with it"),
        ('"src/demo"', '"src/demo", "lib/demo"', "each top-level package once"),
        ('"src/demo"', '"src/demo/sub"', "name the top-level folder"),
        ('abi = "stable"', 'headers = ["."]', "the whole project would ship"),
        ('abi = "stable"', 'ops = "ops.yaml"', "no such file"),
    ],
)
def test_a_mistake_is_named_with_its_fix(project, old, new, expected):
    project.edit("pyproject.toml", old, new)
    message = complaint(project)
    assert expected in message
    assert "fix: " in message


def test_metadata_that_only_setuptools_accepts_is_left_to_it(project):
    project.write("README.txt", "")
    lenient = 'readme = "README.txt"\nlicense.text = "MIT"\nlicense-files = ["COPYING*"]'
    lenient += '\ndynamic = ["version"]'
    project.edit("pyproject.toml", 'version = "1.0"', f'version = "1.0"\n{lenient}')
    assert load(project.root).name == "demo"


def test_a_remembered_verdict_does_not_cover_an_edit(project):
    (project.root / "build/opforge").mkdir(parents=True)
    load(project.root)
    project.edit("pyproject.toml", '"1.0"', '"one"')
    assert "project.version" in complaint(project)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_line_endings_and_byte_order_marks_read_the_same(project, encoding, newline):
    expected = load(project.root)
    expected.file.write_text(expected.file.read_text(), encoding, newline=newline)
    assert load(project.root) == expected


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        (b"#" * limits.MAX_BYTES, "limit of 2 MiB"),
        (b"a = " + b"[" * 40 + b"]" * 40, "limit of 32"),
        (b"a = " + b"[" * 100_000 + b"]" * 100_000, "limit of 32"),
        (b"a." * 500_000 + b"a = 1", "limit of 32"),
        (b"a = {" + b"a." * 500_000 + b"a = 1}", "limit of 32"),
        (codecs.encode("# caf\xe9", "latin-1"), "not UTF-8"),
        (b"a = " + b"1" * 5000, "limit of 100 digits"),
        (b"a = 0o" + b"1" * 5000, "limit of 100 digits"),
        (b"[tool.opforge.release]\npython = ['3." + b"1" * 5000 + b"']", "limit of 100 digits"),
        (b"[project.optional-dependencies]\na = ['b;" + b"(" * 999 + b"']", "200 parentheses"),
        (b"[tool.opforge.tests." + b"a" * 256 + b"]", "limit of 255 characters"),
        (b"[tool.opforge.common]\nsources = ['" + b"[" * 5000 + b"']", "limit of 4096 characters"),
    ],
    ids=[
        *("size", "nesting", "deep nesting", "dotted key", "inline dotted key", "encoding"),
        *("decimal number", "octal number", "version", "marker", "name", "pattern"),
    ],
)
def test_limits(project, addition, expected):
    with open(project.root / "pyproject.toml", "ab") as file:
        file.write(addition)
    assert expected in complaint(project)


def test_patterns(project):
    for name in ("csrc/a/b.cpp", "csrc/a/skip.cpp", "csrc/.#lock.cpp", "build/opforge/x/y.cpp"):
        project.write(name, "")
    for name in (
        "odd[1].cc",
        "build/temp/id.cpp",
        "venv/pyvenv.cfg",
        "venv/lib/torch.cpp",
        "a.cpp",
    ):
        project.write(name, "")
    project.configure("libraries", "demo._C", sources=["**/*.cpp", "!**/skip.cpp", "odd[1].cc"])
    loaded = load(project.root)
    sources = loaded.matches[loaded.settings.libraries["demo._C"].sources]
    assert sources == ("a.cpp", "csrc/a/b.cpp", "csrc/answer.cpp", "odd[1].cc")
