"""Which torch an ATen project pins under the real build isolation and caches of pip, uv and build.

Nothing is compiled, so each torch is just a version file, and nothing is downloaded.
"""

import importlib.util
import json
import re
import sys
import zipfile

import pytest

from harness import REPOSITORY, Project, run
from opforge.base import defaults
from opforge.toolchain.front_end import FrontEnd

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(bool(importlib.util.find_spec("torch")), reason="the tool must lack torch"),
]

DEFAULT, USERS = defaults.table("torch")["default"], "2.11.0"
TOOL = [REPOSITORY / "build_tools", *(path for path in sys.path if path.endswith("-packages"))]
UV = (sys.executable, "-m", "uv")
BUILD = "from build.util import project_wheel_metadata as m; print(m('.')['Requires-Dist'])"


def torch_files(version):
    return {"torch/__init__.py": "", "torch/version.py": f"__version__ = {version!r}"}


def write_wheel(folder, name, version, contents):
    stem = f"{name.replace('-', '_')}-{version}"
    records = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for member, text in (
            contents | {f"{stem}.dist-info/{n}": t for n, t in records.items()}
        ).items():
            archive.writestr(member, text)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    write_wheel(folder, "tool", "1", {"tool.pth": "".join(f"{path}\n" for path in TOOL)})
    for name, version in defaults.table("build").items():
        write_wheel(folder, name, version, {})
    for version in (DEFAULT, USERS):
        write_wheel(folder, "torch", version, torch_files(version))
    return folder


@pytest.fixture
def aten(demo):
    demo.edit("pyproject.toml", "opforge @ git+file:///path/to/clone", "tool")
    demo.edit("pyproject.toml", "[project]", '[project]\ndynamic = ["dependencies"]')
    demo.configure(abi="aten")
    return demo


@pytest.fixture
def call(aten, index, tmp_path):
    variables = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": index, "UV_FIND_LINKS": index}
    variables |= {"UV_CACHE_DIR": tmp_path / "uv", "PIP_CACHE_DIR": tmp_path / "pip"}
    return lambda *command, **more: run(*command, cwd=aten.root, **variables, **more).output


@pytest.fixture(autouse=True)
def _with_caches(monkeypatch):
    for name in ("PIP_NO_CACHE_DIR", "UV_NO_CACHE"):
        monkeypatch.delenv(name, raising=False)


def site_of(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def environment(folder, torch=None):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    if torch:
        write_wheel(folder, "torch", torch, torch_files(torch))
        zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(site_of(folder / "bin/python"))
    return folder / "bin/python"


@pytest.fixture
def empty(tmp_path):
    return environment(tmp_path / "env")


@pytest.fixture
def users(tmp_path):
    return environment(tmp_path / "env", USERS)


def pip(python, *options):
    return (sys.executable, "-m", "pip", "--python", python, "install", "--dry-run", *options, ".")


def uv_pip(*options):
    return (*UV, "pip", "install", "--no-index", "--dry-run", *options, ".")


@pytest.mark.parametrize("requires", ['"tool"', '"tool", "torch"'])
def test_pip_pins_the_users_torch(aten, call, users, requires):
    aten.edit("pyproject.toml", '"tool"', requires)
    assert "torch==2.11.*" in call(*pip(users))


def test_so_does_pip_with_a_venv_for_isolation(call, users):
    command = pip(users, "--use-feature=venv-isolation")
    output = call(*command, expect=None)
    if "invalid choice" in output:
        pytest.skip("this pip has no venv-isolation")
    assert "torch==2.11.*" in output


def test_pip_sees_a_torch_that_only_pythonpath_supplies(call, empty, index, tmp_path):
    zipfile.ZipFile(next(index.glob(f"torch-{USERS}-*"))).extractall(tmp_path / "modules")
    assert "torch==2.11.*" in call(*pip(empty), PYTHONPATH=tmp_path / "modules")


@pytest.mark.parametrize("way", ["option", "variable", ".venv"])
def test_uv_pip_keeps_the_users_torch(aten, call, users, way):
    if way == ".venv":
        (aten.root / ".venv").symlink_to(users.parents[1])
    uv = run(sys.executable, "-c", "import uv; print(uv.find_uv_bin())").stdout.strip()
    options = ["--python", users] if way == "option" else []
    active = {"VIRTUAL_ENV": users.parents[1]} if way == "variable" else {}
    output = call(uv, *uv_pip(*options)[len(UV) :], **active)
    assert "+ demo" in output
    assert "torch" not in output


def test_build_pins_the_torch_of_the_active_environment(call, users):
    assert "torch==2.11.*" in call(sys.executable, "-c", BUILD, VIRTUAL_ENV=users.parents[1])


def test_with_no_torch_anywhere_the_default_one_is_fetched(call, empty):
    output = call(*pip(empty, "-v"))
    assert f"build isolation picked torch {DEFAULT}" in output
    assert f"Would install demo-1.0 torch-{DEFAULT}" in output


def test_a_build_requirement_that_excludes_the_users_torch_stops_the_install(aten, call, users):
    aten.edit("pyproject.toml", '"tool"', f'"tool", "torch=={DEFAULT}"')
    assert f"yours: torch {USERS}" in call(*uv_pip("--python", users), expect=1)


def test_uv_locks_the_torch_of_the_build_and_builds_for_the_locked_one(aten, call, users):
    def locked():
        call(*UV, "lock", "--refresh-package=demo", "--no-index", "--python", sys.executable)
        return re.search(r'name = "torch"\nversion = "(.*)"', (aten.root / "uv.lock").read_text())[
            1
        ]

    (aten.root / ".venv").symlink_to(users.parents[1])
    assert locked() == USERS
    (aten.root / ".venv").unlink()
    assert locked() == USERS
    aten.edit("pyproject.toml", 'dynamic = ["dependencies"]', 'dependencies = ["torch"]')
    aten.configure(build_torch=f"torch=={DEFAULT}")
    assert f"uv.lock has torch {USERS}" in call(
        *UV, "sync", "--no-index", "--python", sys.executable, expect=1
    )


def test_uv_pins_the_torch_of_a_project_that_depends_on_ours(aten, call, users, tmp_path):
    consumer = Project(tmp_path / "consumer", None)
    table = f'name = "app"\nversion = "1"\ndependencies = ["demo @ {aten.root.as_uri()}"]'
    consumer.write("pyproject.toml", f"[project]\n{table}")
    (consumer.root / ".venv").symlink_to(users.parents[1])
    call(*UV, "lock", "--no-index", f"--project={consumer.root}")
    assert f'name = "torch"\nversion = "{USERS}"' in (consumer.root / "uv.lock").read_text()


def test_uv_is_not_left_to_pick_a_torch_when_it_cannot_see_the_pin(aten, call, empty):
    aten.edit("pyproject.toml", 'dynamic = ["dependencies"]', 'dependencies = ["torch"]')
    install = (*UV, "pip", "install", "--no-index", "--python", empty, ".")
    assert "install torch first" in call(*install, expect=1)


@pytest.fixture
def source(aten, tmp_path):
    """The arguments that install the project from each kind of source."""
    aten.configure(libraries_optional=True)
    aten.configure("libraries", "demo._C", when="USE_FAST")

    def arguments(kind):
        if kind == "sdist":
            script = f"import opforge.backend as b; b.build_sdist({str(tmp_path)!r})"
            run(sys.executable, "-c", script, cwd=aten.root, PYTHONPATH=TOOL[0])
            return [f"demo @ {next(tmp_path.glob('*.tar.gz')).as_uri()}"]
        if kind == "commit":
            git = ("git", "-C", aten.root, "-c", "user.name=T", "-c", "user.email=t@example.org")
            for command in (["init"], ["add", "."], ["commit", "--message=Add"]):
                run(*git, *command)
            commit = run(*git, "rev-parse", "HEAD").stdout.strip()
            return [f"demo @ git+{aten.root.as_uri()}@{commit}"]
        # uv does not consult its cache for a folder on its command line.
        (tmp_path / "wanted.txt").write_text(f"{'-e ' * (kind == 'editable')}{aten.root}\n")
        return ["-r", tmp_path / "wanted.txt"]

    return arguments


@pytest.mark.parametrize(
    ("first", "kind"),
    [
        ("pip install", "sdist"),
        ("uv", "sdist"),
        ("uv", "commit"),
        pytest.param("uv", "folder", marks=pytest.mark.slow),
        pytest.param("uv", "editable", marks=pytest.mark.slow),
        pytest.param("pip install", "commit", marks=pytest.mark.slow),
        pytest.param("pip wheel", "sdist", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_no_cache_hands_a_wheel_or_its_pin_to_the_next_torch(call, source, tmp_path, first, kind):
    wanted = source(kind)

    def install(torch):
        python = environment(tmp_path / torch, torch)
        with_pip = (sys.executable, "-m", "pip", "--python", python)
        if first == "pip wheel" and torch == USERS:
            call(*with_pip, "wheel", "--no-deps", f"--wheel-dir={tmp_path}/out", *wanted)
            call(*with_pip, "install", *tmp_path.glob("out/*.whl"))
        elif first == "uv":
            call(*UV, "pip", "install", "--no-index", "--python", python, *wanted)
        else:
            call(*with_pip, "install", *wanted)
        script = "from demo._opforge import __file__ as f; print(f.removesuffix('py') + 'json')"
        with open(run(python, "-c", script).stdout.strip()) as record:
            assert json.load(record)["torch"] == torch
        assert repr(torch) in (site_of(python) / "torch/version.py").read_text()

    install(USERS)
    install("2.12.0+cpu")


@pytest.mark.parametrize("command", ["--directory build sync", "--cache-dir pip -q run build"])
def test_the_value_of_an_option_is_not_taken_for_uvs_command(tmp_path, command):
    assert FrontEnd(["uv", *command.split()], tmp_path, {}, tmp_path).syncs
