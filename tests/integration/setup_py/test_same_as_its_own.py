"""Generated projects give the same files and behaviour under opforge as in their own build.

Each is built, edited and built again in one folder. Its own build, for comparison, starts from a
clean copy each time, because setuptools by itself misses many of these edits.
`nox -s stress` tries many more projects.
"""

import os
import random
import re
import sys
import tarfile

import pytest

from harness import Project, members, need, run
from integration.setup_py.idioms import IDIOMS, Generated

pytestmark = pytest.mark.long

FIRST_SEED = int(os.environ.get("OPFORGE_TEST_SEED", "1"))
MORE_PROJECTS = int(os.environ.get("OPFORGE_TEST_STEPS", "0")) // 10
TOKENS = """
import ctypes, sys
tokens = ctypes.CDLL(sys.argv[1]).tokens
tokens.restype = ctypes.c_char_p
print(sorted(tokens().split()))
"""


def choices():
    """The first three have each idiom once between them."""
    names, chance = [*IDIOMS], random.Random(FIRST_SEED)
    chance.shuffle(names)
    chosen = [names[start::3] for start in range(3)]
    return chosen + [chance.sample(names, chance.randint(2, 9)) for _ in range(MORE_PROJECTS)]


def behaviour(files, scratch):
    """Libraries count by what they do, and by what a step after the link has added."""
    found = {}
    for name, content in files.items():
        if name.endswith(".so"):
            scratch.write_bytes(content)
            said = run(sys.executable, "-S", "-c", TOKENS, scratch).stdout
            found[name] = (said, re.findall(rb"STAMP-t\d+", content))
        elif "/_opforge" not in name and not name.endswith("/RECORD"):
            found[name] = content
    return found


def in_tree(root):
    paths = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    named = {str(path.relative_to(root)): path for path in paths}
    return {n: p.read_bytes() for n, p in named.items() if not re.match(r"build/|.*\.egg-info/", n)}


def names_in(sdist):
    with tarfile.open(sdist) as archive:
        return sorted(archive.getnames())


@pytest.mark.parametrize(("number", "idioms"), [*enumerate(choices())], ids=str)
def test_each_build_equals_a_clean_build_of_its_own(number, idioms, tmp_path, own_target):
    need("objcopy")
    chance, scratch = random.Random(f"{FIRST_SEED} {number}"), tmp_path / "library.so"
    generated, project, state = (
        Generated(idioms, chance),
        Project(tmp_path / "ours", own_target),
        {},
    )
    project.root.mkdir()

    def own(command):
        root = tmp_path / f"own-{command}-{len([*tmp_path.iterdir()])}"
        root.mkdir()
        generated.write(root)
        out = root.with_name(f"{root.name}-out")
        run(own_target, "-B", "setup.py", command, "-d", out, cwd=root, **generated.variables)
        return root, next(path for path in out.iterdir() if path.is_file())

    def check_in_place():
        project.opforge("rebuild", **generated.variables)
        root, link = own("editable_wheel")
        ours, theirs = (behaviour(in_tree(top), scratch) for top in (project.root, root))
        if "copies_from_the_usual_build_folder" in idioms:  # opforge places what is left there
            (library,) = (found for name, found in theirs.items() if name.startswith("demo/_C"))
            assert ours.pop("demo/copy.so")[0] == library[0]
        assert ours == theirs
        for name, content in members(link).items():
            if "/scripts/" in name:
                installed = (own_target.parent / os.path.basename(name)).read_bytes()
                assert installed.partition(b"\n")[2] == content.partition(b"\n")[2]
        again = project.opforge("rebuild", "--explain", **generated.variables).output
        assert ("Up to date" in again) != generated.runs_programs, again

    def check_wheel():
        ours, (_, theirs) = project.wheel(**generated.variables), own("bdist_wheel")
        assert ours.name == theirs.name
        assert behaviour(members(ours), scratch) == behaviour(members(theirs), scratch)

    state = generated.write(project.root)
    check_wheel()
    check_in_place()
    # One edit alone shows a missed input, which the others would cover up.
    for edits in ([chance.choice(generated.edits)], generated.edits):
        for edit in edits:
            edit()
        state = generated.write(project.root, state)
        check_in_place()
    check_wheel()
    project.opforge("clean")
    hook = f"from opforge import backend; backend.build_sdist({str(tmp_path / 'sdist')!r})"
    run(
        own_target,
        "-c",
        hook,
        cwd=project.root,
        PYTHONPATH=os.pathsep.join(sys.path),
        **generated.variables,
    )
    # The header that its build_ext has written is still there.
    ours = [
        name
        for name in names_in(next((tmp_path / "sdist").iterdir()))
        if "csrc/config.h" not in name
    ]
    assert ours == names_in(own("sdist")[1])
