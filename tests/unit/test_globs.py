import glob
import itertools
import os

import pytest

from opforge.base.errors import ConfigError
from opforge.package import packing
from opforge.project.globs import matching, walk
from opforge.project.loading import load


@pytest.fixture
def tree(tmp_path):
    """Makes files, and links from entries such as "a -> b", in a folder that has room beside it."""
    root = tmp_path / "demo"

    def make(*entries):
        for entry in entries:
            name, _, target = entry.partition(" -> ")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(target) if target else (root / name).touch()
        return root

    return make


def sources(project, *patterns, **keys):
    project.configure("libraries", "demo._C", sources=list(patterns), **keys)
    loaded = load(project.root)
    return loaded.sources_of(loaded.settings.libraries["demo._C"])


def test_without_loops_a_pattern_means_what_it_does_to_python(tree):
    root = tree("a.c", ".b.c", "x/a.c", "x/b.h", "x/.y/a.c", "x/z/x/a.c", "../far/a.c")
    tree("x/out -> ../../far", "x/again -> z", "x/dangling.c -> nowhere")
    steps = ("x", "*", "**", ".*", "[xz]", ".")
    for count, last in itertools.product(range(4), ("*.c", "a.c", "**", ".*", "")):
        for folders in itertools.product(steps, repeat=count):
            pattern = "/".join((*folders, last))
            found = glob.glob(pattern, root_dir=root, recursive=True)
            files = {os.path.normpath(path) for path in found if not (root / path).is_dir()}
            expected = sorted(path for path in files if os.path.lexists(root / path))
            assert matching(root, pattern) == expected, pattern


def test_a_pattern_may_leave_the_root(tree):
    root = tree("a/b.txt", "../far/c.txt", "../far/in/d", "out -> ../far/in")
    assert matching(root, "../far/*.txt") == matching(root, "out/../*.txt") == ["../far/c.txt"]
    assert matching(root, "a/../a/b.txt") == ["a/b.txt"]
    assert matching(root, f"{root}/a/**") == [f"{root}/a/b.txt"]


LOOPS = {
    "to itself": ["c/x.c -> x.c", "c/p -> q", "c/q -> p"],
    "to its folder": ["c/here -> .", "here -> ."],
    "to parents": ["c/a/up -> ..", "c/b/up -> ..", "c/root -> ..", "above -> .."],
    "mutual": ["c/a/b -> ../b", "c/b/a -> ../a"],
    "each to each": [f"c/{a}/{b} -> ../{b}" for a, b in itertools.permutations("abdefghijklm", 2)],
    "through another folder": ["c/out -> ../../far", "../far/back -> ../demo"],
}


@pytest.mark.parametrize("links", LOOPS.values(), ids=LOOPS)
def test_links_that_loop_are_not_followed(tree, links):
    root = tree("c/a/1.c", "c/b/2.c", "../beside.c", *links)
    assert matching(root, "c/**/*.c") == matching(root, "**/*.c") == ["c/a/1.c", "c/b/2.c"]
    assert walk(root / "c") == ["a/1.c", "b/2.c"]


def test_a_loop_outside_is_entered_once(tree):
    root = tree("../x/1.c", "../y/2.c", "../x/y -> ../y", "../y/x -> ../x", "out -> ../x")
    assert walk(root) == matching(root, "**") == ["out/1.c", "out/y/2.c"]


def test_a_folder_ships_under_each_of_its_names(tree):
    assert walk(tree("v2/a.h", "latest -> v2")) == ["latest/a.h", "v2/a.h"]


def test_a_source_is_compiled_once_however_it_is_reached(project, tree):
    tree("csrc/real/k.cpp", "csrc/a -> real", "../far/f.cpp", "csrc/y -> ../../far", "csrc/z -> y")
    expected = ("csrc/answer.cpp", "csrc/real/k.cpp", "csrc/y/f.cpp")
    assert sources(project, "csrc/**/*.cpp") == expected
    assert sources(project, "csrc/[ar]*/*.cpp", "!csrc/real/*") == ("csrc/a/k.cpp",)
    assert set(sources(project, "csrc/**/*.cpp", isa_sources=["csrc/a/k.cpp"])) == set(expected)


def test_a_link_to_a_file_is_a_source_of_its_own(project, tree):
    tree("csrc/answer.cu -> answer.cpp")
    assert sources(project, "csrc/*") == ("csrc/answer.cpp", "csrc/answer.cu")


def test_setuptools_follows_no_loop_to_find_licences(project, tree):
    tree("vendor/LICENSE", "vendor/up -> ..")
    project.edit("pyproject.toml", "[project]", '[project]\nlicense-files = ["**/LICENSE"]')
    lines = packing.core_metadata(load(project.root), packing.Metadata(), os.environ).splitlines()
    assert [line for line in lines if "License-File" in line] == ["License-File: vendor/LICENSE"]


FORKS = [f"{level}/{name} -> ../{level + 1}" for level in range(30) for name in "ab"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [(["d/" * 300 + "a.c"], "limit of 256 levels"), ([*FORKS, "30/a.c"], "limit of 10000 paths")],
    ids=["deep", "forking links"],
)
def test_endless_folders_are_refused(tree, entries, expected):
    root = tree(*entries)
    for search in (lambda: walk(root), lambda: matching(root, "**/*.c")):
        with pytest.raises(ConfigError, match=expected):
            search()
