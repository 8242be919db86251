"""An sdist holds what git tracks and what the build needs, and no other file."""

import tarfile
from dataclasses import replace

import pytest

from harness import context, need, run
from opforge.base.errors import OpforgeError
from opforge.package import sdist
from opforge.package.dist_info import Identity
from opforge.project.loading import load

USUAL = {
    *("PKG-INFO", "pyproject.toml", "src/demo/__init__.py"),
    *("csrc/answer.cpp", "csrc/include/answer.h"),
}


def track(folder, *names):
    need("git")
    run("git", "init", folder)
    run("git", "add", "--force", *(names or ["."]), cwd=folder)


def write(project, *names):
    for name in names:
        project.write(name, "")


def added(project, outline=None, shipped=(), **variables):
    """What the sdist holds beyond the demo's own files."""
    loaded, out = outline or load(project.root), project.root.parent / "out"
    built = sdist.build(loaded, out, Identity(), context(**variables), shipped=shipped)
    with tarfile.open(built) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= USUAL
    return {name for name in names - USUAL if not name.startswith(".opforge-backend/")}


@pytest.mark.parametrize("has_git", [True, False])
def test_of_the_untracked_files_only_those_of_the_build_are_taken(demo, has_git, capsys):
    demo.write("NOTES.md", "")
    if has_git:
        track(demo.root)
    demo.write("csrc/new.cpp", '#include "near.h"\n')
    demo.write("csrc/near.h", '#include "../table.txt"\n')
    needed = {"csrc/new.cpp", "csrc/near.h", "table.txt", "src/demo/new.py", "LICENSE"}
    write(demo, "table.txt", "src/demo/new.py", "LICENSE")
    write(demo, "credentials.json", "keys.py", "csrc/keys.h", "csrc/include/key.pem")
    demo.configure("libraries", "demo._C", sources=["csrc/*.cpp"])
    assert added(demo) == needed | ({"NOTES.md"} if has_git else set())
    assert "credentials.json" in capsys.readouterr().err


def test_an_ignored_header_is_taken_only_if_the_code_cannot_do_without(demo):
    demo.write(".gitignore", "vendor/\nlocal.h\n")
    demo.edit("csrc/answer.cpp", "#include", "#include <lib.h>\n#include")
    demo.write("vendor/lib.h", '#if __has_include("local.h")\n#include "local.h"\n#endif\n')
    write(demo, "vendor/local.h", "vendor/unused.h")
    demo.configure("libraries", "demo._C", include_dirs=["csrc/include", "vendor"])
    track(demo.root, "csrc", "src", "pyproject.toml")
    assert added(demo) == {"vendor/lib.h"}
    demo.write("vendor/lib.h", "#include NAMED_BY_A_MACRO\n")
    assert "vendor/unused.h" in added(demo)


@pytest.mark.parametrize(
    ("name", "ignored"), [("src/demo/key.json", ""), ("src/demo/local.py", "local.py")]
)
def test_a_stray_file_in_a_package_is_refused_until_the_user_decides(demo, name, ignored):
    demo.write(".gitignore", ignored)
    track(demo.root)
    write(demo, name)
    with pytest.raises(OpforgeError, match=f"does not track: {name}"):
        added(demo)
    demo.configure(exclude=[name.removeprefix("src/")])
    assert added(demo) == set()
    demo.configure(exclude=[], inputs=[name])
    assert added(demo) == {name}


def test_links_and_other_repositories_bring_no_untracked_file(demo):
    write(demo, "../netrc", "private/key", "docs/page.md", "sub/kept.txt", "clone/kept.txt")
    for name, target in {"outside": "../netrc", "key": "private/key", "manual": "docs"}.items():
        (demo.root / name).symlink_to(target)
    for name in ("sub", "clone"):
        track(demo.root / name)
        run(
            "git",
            "-c",
            "user.name=T",
            "-c",
            "user.email=t@t",
            "commit",
            "-m.",
            cwd=demo.root / name,
        )
    track(demo.root, ".", ":!private", ":!clone")
    write(demo, "sub/key", "docs/key")
    assert added(demo) == {"docs/page.md", "manual/page.md", "sub/kept.txt"}


def test_the_projects_own_build_code_brings_what_it_names(demo):
    demo.write("CMakeLists.txt", "include(more.cmake)\n")
    demo.write("generate.py", "import helper\nprint(os.listdir('templates'))\n")
    demo.configure(cmake="CMakeLists.txt", generators={"made": ["generate.py", "{made}"]})
    track(demo.root)
    demo.write("more.cmake", "file(GLOB found extra/*.cpp)\n")
    write(demo, "helper.py", "extra/a.cpp", "credentials.json", "keys.py", "private/helper.py")
    assert added(demo) == {
        "CMakeLists.txt",
        "generate.py",
        "more.cmake",
        "helper.py",
        "extra/a.cpp",
    }
    write(demo, "templates/new.txt")
    with pytest.raises(OpforgeError, match=r"does not track: templates/new\.txt"):
        added(demo)


def test_a_backend_in_the_tree_is_needed(demo):
    text = (demo.root / "pyproject.toml").read_text()
    demo.write(
        "pyproject.toml", text.replace("[build-system]", '[build-system]\nbackend-path = ["own"]')
    )
    write(demo, "own/shim.py", "own/key.pem")
    assert {name for name in added(demo) if "/opforge/" not in name} == {"own/shim.py"}


def test_the_release_of_a_setup_py_follows_the_same_rule(demo):
    demo.write("setup.py", "setup(ext_modules=[Extension('C', glob('csrc/*.cpp'))])\n")
    demo.write(".gitignore", "version.py\n")
    track(demo.root)
    write(demo, "csrc/new.cpp", "lib/new.py", "lib/version.py", "credentials.json", "lib/key.json")
    loaded = load(demo.root)
    outline = replace(loaded, matches={(): (), ("setup.py",): ("setup.py",)})
    shipped = ["lib/new.py", "lib/version.py"]
    expected = {"setup.py", "csrc/new.cpp", "lib/new.py", "demo.egg-info/SOURCES.txt"}
    assert added(demo, outline, shipped) == expected
    with pytest.raises(OpforgeError, match=r"does not track: lib/key\.json"):
        added(demo, outline, [*shipped, "lib/key.json"])


def test_it_is_refused_if_git_cannot_answer(demo, tmp_path):
    track(demo.root.parent)
    with pytest.raises(OpforgeError, match="fix: install git"):
        added(demo, PATH=str(tmp_path))
    (demo.root.parent / ".git/index").write_text("damaged")
    with pytest.raises(OpforgeError, match="git cannot say which files"):
        added(demo)


def test_a_hooks_variables_do_not_lead_to_another_repository(demo, tmp_path):
    write(demo, "NOTES.md")
    track(demo.root)
    run("git", "init", tmp_path)
    variables = {"GIT_DIR": f"{tmp_path}/.git", "GIT_INDEX_FILE": f"{tmp_path}/.git/index"}
    assert added(demo, **variables) == {"NOTES.md"}
