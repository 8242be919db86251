import shutil

import pytest

from harness import need, run

GITIGNORE = "*.log\n*.so\nbuild/\ncache/\nenv/\n# BEGIN NOT-CLEAN-FILES\n*.secret\n/data/\n"


def tree(root):
    return {path for path in root.rglob("*") if ".git" not in path.parts}


@pytest.fixture
def repository(demo):
    need("git")
    demo.write(".gitignore", GITIGNORE.replace("\n", "\r\n"))
    demo.write("tracked.log", "")
    run("git", "init", "-q", cwd=demo.root)
    run("git", "add", "--force", ".", cwd=demo.root)
    return demo


def test_clean_restores_the_tree(copy_project):
    project = copy_project("full")
    project.write("build/mine.txt", "")
    project.write("src/full/vendor.so", "")
    before = tree(project.root)
    project.rebuild()
    built = tree(project.root)
    assert "would remove src/full/_C.so" in project.opforge("clean", "--dry-run").stdout
    assert tree(project.root) == built
    project.opforge("clean")
    assert tree(project.root) == before


def test_clean_needs_neither_the_build_folder_nor_the_sources(demo):
    demo.rebuild()
    shutil.rmtree(demo.root / "build")
    shutil.rmtree(demo.root / "csrc")
    demo.opforge("clean")
    assert [path.name for path in (demo.root / "src/demo").iterdir()] == ["__init__.py"]


def test_clean_keeps_a_generated_file_that_someone_made_their_own(demo):
    demo.rebuild()
    demo.write("src/demo/_opforge.py", "mine = True")
    demo.opforge("clean")
    assert (demo.root / "src/demo/_opforge.py").read_text() == "mine = True"
    assert not (demo.root / "src/demo/_opforge_placed.json").exists()


def test_clean_ignored(repository, tmp_path):
    root = repository.root
    kept = ["untracked.cpp", "key.secret", "data/a.log", "cache/deep/b.secret", "sub/c.log"]
    kept += ["env/pyvenv.cfg", "env/lib/d.so", "cache/conda/conda-meta/history"]
    kept += ["cache/bare.git/HEAD", "cache/bare.git/objects/pack"]
    for name in kept:
        repository.write(name, "")
    repository.write("sub/.gitignore", "# BEGIN NOT-CLEAN-FILES\nc.log\n")
    repository.write("cache/other/e.log", "")
    run("git", "init", "-q", cwd=root / "cache/other")
    (tmp_path / "outside.log").touch()
    (root.parent / "beside.log").touch()
    before = tree(root)
    for name in ("run.log", "cache/tmp/x", "sub/f.log", "caf\xe9 *.log"):
        repository.write(name, "")
    (root / "cache/link").symlink_to(tmp_path)
    everything = tree(root)

    assert "would remove run.log" in repository.opforge("clean", "--ignored", "--dry-run").stdout
    assert tree(root) == everything
    repository.opforge("clean", "--ignored")
    assert tree(root) == before
    assert (tmp_path / "outside.log").exists()
    assert (root.parent / "beside.log").exists()


def test_the_marker_protects_what_git_says(repository):
    protected = "/data/\n!/data/README.md\n/run[[:digit:]]/\n*.pt\n!drop.pt\n"
    repository.write(".gitignore", f"# BEGIN NOT-CLEAN-FILES\n{protected}")
    repository.write("sub/.gitignore", "drop.pt\n")
    repository.write("logs/.gitignore", "*\n# BEGIN NOT-CLEAN-FILES\n/best\n")
    for name in ("data/README.md", "run1/model", "caf\udce9.pt", "logs/best"):
        repository.write(name, "")
    before = tree(repository.root)
    for name in ("sub/drop.pt", "logs/caf\udce9", 'logs/a\r\n\t"\\', "logs/old/best"):
        repository.write(name, "")
    repository.opforge("clean", "--ignored")
    assert tree(repository.root) == before


def test_a_marker_above_the_project_protects_too(demo):
    need("git")
    demo.write("../.gitignore", "*.log\n# BEGIN NOT-CLEAN-FILES\n/project/kept.log\n")
    for name in ("kept.log", "other.log"):
        demo.write(name, "")
    run("git", "init", "-q", cwd=demo.root.parent)
    run("git", "add", ".", cwd=demo.root.parent)
    demo.opforge("clean", "--ignored")
    assert [path.name for path in demo.root.glob("*.log")] == ["kept.log"]


@pytest.mark.parametrize("link", ["build", "build/opforge"])
def test_clean_takes_only_its_own_from_behind_a_link(demo, tmp_path, link):
    (demo.root / link).parent.mkdir(exist_ok=True)
    (demo.root / link).symlink_to(tmp_path)
    demo.write("build/opforge/release/notes.txt", "")
    demo.write("build/opforge/.gitignore", "*\n")
    demo.write("build/compile_commands.json", "[]")
    before = tree(tmp_path)
    demo.rebuild()
    demo.opforge("clean")
    assert tree(tmp_path) == before
    assert (demo.root / "build/compile_commands.json").read_text() == "[]"
    assert (demo.root / link).is_symlink()


def test_clean_ignored_needs_tracked_sources(demo):
    need("git")
    assert "no git repository" in demo.opforge("clean", "--ignored", expect=2).stderr
    run("git", "init", "-q", cwd=demo.root.parent)
    (demo.root.parent / ".gitignore").write_text("*\n")
    assert "tracks no file" in demo.opforge("clean", "--ignored", expect=2).stderr
    assert (demo.root / "csrc/answer.cpp").exists()


def test_clean_leaves_a_build_folder_of_the_user(demo, tmp_path):
    demo.write("build/compile_commands.json", "[]")
    (tmp_path / "venv").mkdir()
    (tmp_path / "results").touch()
    (demo.root / "build/opforge").symlink_to(tmp_path)
    demo.opforge("clean")
    assert (demo.root / "build/compile_commands.json").exists()
    assert (tmp_path / "results").exists()


def test_clean_ignored_spares_a_project_that_is_itself_an_environment(repository):
    for name in ("pyvenv.cfg", "lib/torch/_C.so"):
        repository.write(name, "")
    repository.opforge("clean", "--ignored")
    assert (repository.root / "lib/torch/_C.so").exists()


def test_clean_ignored_stops_at_a_pattern_that_it_cannot_read(repository):
    repository.write(".gitignore", GITIGNORE + "results\\\n")
    repository.write("run.log", "")
    assert ".gitignore" in repository.opforge("clean", "--ignored", expect=2).stderr
    assert (repository.root / "run.log").exists()


def test_clean_ignored_keeps_inputs_that_no_build_has_read_yet(repository):
    inputs = ["cache/table.bin", "cache/prebuilt.a", "cache/include/made.h"]
    for name in [*inputs, "cache/waste"]:
        repository.write(name, "")
    repository.configure(inputs=["cache/*.bin"])
    repository.configure(
        "libraries", "demo._C", link_flags=["cache/prebuilt.a"], include_dirs=["cache/include"]
    )
    repository.opforge("clean", "--ignored")
    assert all((repository.root / name).exists() for name in inputs)
    assert not (repository.root / "cache/waste").exists()
