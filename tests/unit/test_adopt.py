"""What `migrate` makes of a setup.py's commands and metadata. No setup.py runs."""

import shlex
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opforge.adopt import layout, libraries, machine_values, metadata, observe, pyproject, version
from opforge.adopt.extension import ExtensionReader
from opforge.adopt.observation import Observation, Toggle
from opforge.base.errors import ConfigError
from opforge.setup_py.description import Description
from opforge.setup_py.simulation.setup_run import SetupFailure, SetupRun, metadata_in
from opforge.setup_py.simulation.world import PRETENDED, World
from opforge.toolchain import platforms

CPU, CUDA = World("cpu"), World("cuda", "13.0")
TARGET = SimpleNamespace(
    torch=SimpleNamespace(folder="/env/site-packages/torch", cxx_standard=20),
    python=SimpleNamespace(include="/env/include"),
    platform=platforms.host(),
)
OF_PYTHON = "-g -Wall -O3 -fPIC"
OF_TORCH = "-DTORCH_API_INCLUDE_EXTENSION_H -DTORCH_EXTENSION_NAME=_C -std=c++20"
FOR_NVCC = (
    "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ "
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__ --expt-relaxed-constexpr --compiler-options \"'-fPIC'\""
)


@pytest.fixture
def root(tmp_path):
    for name in ("a.cpp", "b.c", "k.cu", "include/a.h", "pk/__init__.py", "pk/notes.txt"):
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).touch()
    return tmp_path / "project"


@pytest.fixture
def run_of(root):
    """A run that builds pk._C with commands like those of torch's builder."""

    def make(sources="a.cpp", before="", cxx="", nvcc="", link="", **fields):
        commands, objects = [], " ".join(f"{source}.o" for source in sources.split())
        for source in sources.split():
            is_kernel = source.endswith(".cu")
            program = "nvcc" if is_kernel else f"c++ {OF_PYTHON}"
            own = f"{FOR_NVCC} {nvcc}" if is_kernel else cxx
            commands.append(f"{program} {before} -c {source} -o {source}.o {own} {OF_TORCH}")
        commands.append(f"c++ -shared {objects} -lc10 -ltorch -o _C.so {link}")
        library = {"name": "pk._C", "file": "pk/_C.cpython-311.so"}
        calls = [
            {"words": shlex.split(text), "folder": str(root), "library": library, "environ": {}}
            for text in commands
        ]
        run = SetupRun(
            description=Description(extensions=(library,) if sources else (), calls=calls),
            sources={"pk._C": sources.split()} if sources else {},
            metadata={"name": "pk", "version": "1.0", "requires_dist": [], "entry_points": []},
            files={"pk/__init__.py": "pk/__init__.py"},
            made=[],
            written={},
            notes=[],
            usual_options=[*OF_PYTHON.split(), "-shared"],
            limited_api=None,
            states_version=True,
            scm_options=None,
            variables=set(),
        )
        return replace(run, **fields)

    return make


def observation(root, results, toggles=(), notes=None):
    seen = Observation(results, [*toggles], {})
    for world, run in results.items():
        if isinstance(run, SetupRun):
            reader = ExtensionReader(root, run, TARGET, "")
            seen.built[world] = reader.read()
            (notes if notes is not None else []).extend(reader.notes)
    return seen


def converted(root, results, toggles=()):
    """The settings, and the notes as one text."""
    notes = []
    seen = observation(root, results, toggles, notes)
    machine_values.remove(seen, root, notes)
    return libraries.convert(root, seen, notes), "\n".join(notes)


def library(root, run):
    settings, notes = converted(root, {CPU: run, CUDA: run})
    return settings["libraries"].get("pk._C"), notes


def test_what_python_and_torch_add_is_dropped_and_the_same_option_of_setup_py_stays(root, run_of):
    before = f"-DA=1 -I{root}/include -Iabsent -I/env/site-packages/torch/include -I/env/include"
    assert library(root, run_of(before=before, cxx="-Wall -DB -std=c++17")) == (
        {
            "python-module": True,
            "sources": ["a.cpp"],
            "include-dirs": ["include"],
            "defines": ["A=1"],
            "cxx-flags": ["-Wall", "-DB"],
        },
        "",
    )


@pytest.mark.parametrize(
    ("given", "key", "words", "note"),
    [
        ({"cxx": "-std=gnu++14"}, "cxx-flags", ["-std=gnu++20"], ""),
        ({"cxx": "-std=c++23"}, "cxx-flags", ["-std=c++23"], ""),
        ({"cxx": "-march=native -O2"}, "cxx-flags", ["-O2"], "-march=native"),
        ({"sources": "a.cpp b.c"}, "cxx-flags", ["-xc++"], ""),
        ({"sources": "k.cu", "nvcc": "-ccbin g++-9 -G"}, "cuda-flags", ["-G"], "CUDAHOSTCXX"),
        ({"cxx": "-I/usr -s"}, "include-dirs", None, "/usr: name it in CPPFLAGS"),
        ({"link": "made.a -lm"}, "link-flags", ["made.a", "-lm"], "the code that makes made.a"),
        ({"link": "-Wl,-rpath,pk"}, "link-flags", ["-Wl,-rpath,$ORIGIN"], ""),
        ({"link": "-Wl,-T=b.c"}, "link-flags", ["-Xlinker", "-T", "-Xlinker", "b.c"], ""),
    ],
)
def test_an_option_is_kept_respelled_or_listed(root, run_of, given, key, words, note):
    table, notes = library(root, run_of(**given))
    assert table.get(key) == words
    assert note in notes if note else not notes


def test_a_file_with_options_of_its_own_is_listed(root, run_of):
    run = run_of("a.cpp b.c")
    run.description.calls[1]["words"].append("-mavx2")
    assert "the options of b.c" in library(root, run)[1]


def test_an_extension_that_cannot_be_built_is_listed(root, run_of):
    (root / "fast.pyx").touch()
    table, notes = library(root, run_of("fast.c"))
    assert table is None
    assert "the extension pk._C: there is no fast.c; install Cython" in notes


def test_a_stable_extension_keeps_what_only_aten_would_be_given(root, run_of):
    run = run_of("k.cu", before="-DTORCH_TARGET_VERSION=0x020a000000000000")
    settings, _ = converted(root, {CPU: run, CUDA: run})
    assert (settings["abi"], settings["min-torch"]) == ("stable", "2.10")
    assert settings["libraries"]["pk._C"]["cuda-flags"] == ["--expt-relaxed-constexpr"]


def test_an_option_is_never_parted_from_its_value(root, run_of):
    without, with_cuda = run_of(cxx="-iquote include --param a=1"), run_of(cxx="--param b=2")
    settings, _ = converted(root, {CPU: without, CUDA: with_cuda})
    assert settings["libraries"]["pk._C"]["add-when"] == {
        "USE_CUDA": {"cxx-flags": ["--param", "b=2"]},
        "NO_CUDA": {"include-dirs": ["include"], "cxx-flags": ["--param", "a=1"]},
    }


def test_a_toggle_becomes_a_flag_for_what_it_adds_and_removes(root, run_of):
    toggle, usual, other = Toggle("TRACE", "1", True), run_of(link="-s"), run_of(before="-DTRACE")
    results = {CPU: usual, CUDA: usual} | {toggle.applied_to(w): other for w in (CPU, CUDA)}
    settings, _ = converted(root, results, [toggle])
    assert settings["flags"] == {"TRACE": {"default": False, "macro": False}}
    assert settings["libraries"]["pk._C"]["add-when"] == {
        "TRACE": {"defines": ["TRACE"]},
        "!TRACE": {"link-flags": ["-s"]},
    }


@pytest.mark.parametrize(("oldest", "names"), [(0, None), (100, ["10.0", "12.0+PTX"])])
def test_only_a_library_for_some_gpus_names_architectures(root, run_of, oldest, names):
    def beside(gpu, more=""):
        code = gpu.replace(".", "")
        options = f"-gencode=arch=compute_{code},code=sm_{code} {more}"
        return run_of("k.cu" if int(code) >= oldest else "", nvcc=options)

    results = {CPU: run_of(""), CUDA: beside("8.0", "-gencode=arch=compute_80,code=compute_80")}
    results |= {CUDA._replace(gpu=gpu): beside(gpu) for gpu in PRETENDED["gpus"]}
    settings, _ = converted(root, results)
    assert settings["libraries"]["pk._C"].get("cuda-archs") == names
    assert settings["libraries-optional"]


def test_a_value_that_another_computer_changes_is_left_out(root, run_of):
    here, there = run_of(cxx="-flto=2 -DKEPT=1"), run_of(cxx="-flto=11 -DKEPT=1")
    results = {CPU: here, CUDA: here, CPU._replace(is_another_computer=True): there}
    settings, notes = converted(root, results)
    assert settings["libraries"]["pk._C"]["cxx-flags"] == ["-DKEPT=1"]
    assert notes.endswith("left out: -flto=2")


def test_a_variable_is_a_toggle_only_if_it_has_two_outcomes(run_of):
    def run(world):
        given = dict(world.variables)
        macros = f"-DLEVEL={given.get('LEVEL')} -DLOUD={given.get('LOUD') == 'TRUE'}"
        macros += f" -DSTRIP={given.get('STRIP', '1') == '1'}"
        return run_of(before=macros, variables={"LEVEL", "LOUD", "STRIP", "IDLE", "PATH"})

    simulator = SimpleNamespace(
        run=run,
        usual_runs=lambda: {CPU: run(CPU), CUDA: run(CUDA)},
        require_success=lambda _: None,
        context=SimpleNamespace(environ={"STRIP": "0"}),
        hidden=set(),
        text='os.getenv("LOUD") == "TRUE"',
    )
    assert observe.observe(simulator)[1] == [("LOUD", "TRUE", True), ("STRIP", "0", False)]


def test_metadata_is_read_as_setuptools_writes_it(root):
    (root / "PKG-INFO").write_text(
        "Metadata-Version: 2.1\nName: pk\nVersion: 1.0+cpu\nLicense: some words\nKeywords: a,b\n"
        "Author-email: A B <a@b.org>, C <c@d.org>\nProvides-Extra: none\nProvides-Extra: test\n"
    )
    (root / "requires.txt").write_text(
        'torch\n[:python_version<"3.12"]\nold\n[test]\npytest\n[test:os_name=="posix"]\nmock\n'
    )
    (root / "entry_points.txt").write_text("[console_scripts]\npk = pk:main\n[own]\na = pk:a\n")
    notes = []
    assert metadata.project_table(root, metadata_in(root), (), notes) == {
        "name": "pk",
        "version": "1.0",
        "authors": [{"name": "A B", "email": "a@b.org"}, {"name": "C", "email": "c@d.org"}],
        "keywords": ["a", "b"],
        "dependencies": ["torch", 'old; python_version<"3.12"'],
        "optional-dependencies": {"none": [], "test": ["pytest", 'mock; (os_name=="posix")']},
        "scripts": {"pk": "pk:main"},
        "entry-points": {"own": {"a": "pk:a"}},
    }
    assert notes == ["license='some words': write it in [project] as an SPDX expression"]


@pytest.mark.parametrize(
    ("setup_py", "module", "attribute", "is_listed"),
    [
        ("version='1.0'", "__version__ = '1.0'", None, False),
        ("version=read()", "__version__ = '1.0'", "pk.__version__", False),
        ("version=read()", "", None, True),
    ],
)
def test_a_version_stays_where_it_is_written(root, run_of, setup_py, module, attribute, is_listed):
    (root / "setup.py").write_text(setup_py)
    (root / "pk/__init__.py").write_text(module)
    copy, tools, notes = SimpleNamespace(original=root), SimpleNamespace(requirements=[]), []
    simulator = SimpleNamespace(copy=copy, tools=tools, noted={"programs": ()})
    assert version.source(simulator, run_of(), {}, notes) == (attribute, None)
    assert bool(notes) == is_listed


def layout_of(root, run):
    return layout.find(
        root, observation(root, {CPU: run, CUDA: SetupFailure([], set())}), (), [], ()
    )


def test_the_layout_ships_the_same_files_and_keeps_generated_ones(root, run_of):
    files = {name: name for name in ("pk/__init__.py", "pk/version.py")}
    found = layout_of(root, run_of(files=files, written={"pk/version.py": b"1", "log.txt": b""}))
    assert (found.packages, found.exclude) == (["pk"], ["*.txt"])
    assert found.new_files == {"pk/version.py": b"1"}


def test_a_package_in_a_folder_of_another_name_is_linked_if_its_name_is_free(root, run_of):
    assert layout_of(root, run_of(files={"new/__init__.py": "pk/__init__.py"})).links == {
        "new": "pk"
    }
    with pytest.raises(ConfigError, match="is something else"):
        layout_of(root, run_of(files={"include/__init__.py": "pk/__init__.py"}))


def test_only_the_dynamic_keys_of_a_project_table_are_filled_in(root):
    before = '# kept\n[project]\nname = "own"\ndynamic = ["version"]\n'
    table, settings = {"name": "pk", "version": "2", "keywords": ["a"]}, {"libraries": {"pk": {}}}
    after = pyproject.updated(root, before, table, version.VersionSource(), settings, [], {})
    assert after.startswith("# kept\n")
    expected = {"name": "own", "version": "2", "dynamic": ["dependencies"]}
    assert tomllib.loads(after)["project"] == expected
