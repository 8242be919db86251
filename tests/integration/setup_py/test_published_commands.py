"""Published projects give the same commands and files under opforge as in their own build.

Both builds run with a stand-in for the compilers.
"""

import difflib
import json
import os
import re
import shutil

import pytest

from harness import Project, members, run
from real_projects import (
    BUILD_VARIABLES,
    OWN_BUILD_BESIDE_A_GPU,
    PUBLISHED,
    unpack_from_index,
    with_stand_ins,
)

pytestmark = pytest.mark.slow

VARIABLES = BUILD_VARIABLES | dict.fromkeys(("USE_CCACHE", "USE_PCH", "USE_LEAN_HEADERS"), "0")
# The files of a step, torch's own folders, and what the manual says that opforge adds.
NOT_COMPARED = re.compile(
    r"(?:-o|-MF|-MT|--dependency-output|-isystem) \S+|\S+\.(?:o|c|cc|cpp|cu)"
    r"|-c|-M?MD|--generate-dependencies-with-compile|-shared|--compress-mode=size|-[IL]\S*torch/(?:include\S*|lib)"
    r"|(?:-Xcompiler=)?(?:-ffile-prefix-map=\S+|-fno-canonical-system-headers)"
    r"|--objdir-as-tempdir|--frandom-seed=seed\w+"
    r"|-Wl,(?:-rpath|-z,noexecstack)\S*|-Xlinker --dependency-file\S*"
)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """The variables under which both builds find the stand-ins."""
    home = tmp_path_factory.mktemp("cuda")
    variables = with_stand_ins(home, "noting_compiler.py")
    run("cc", "-c", "-x", "c", os.devnull, "-o", home / "empty.o")
    return VARIABLES | variables | {"NOTES": home}


def noted(notes, root):
    """A line for each option of each source and library, in their order."""
    lines = (notes / "commands").read_text().splitlines()
    (notes / "commands").unlink()
    found = {}
    for compiler, *words in map(json.loads, lines):
        if "-c" in words and words[words.index("-o") + 1].startswith(f"{root}/"):
            # Its own ninja runs among the objects, where such a folder has no header.
            words = [word for word in words if not re.match(r"-I(?!/|\.\.|$)", word)]
        text = re.sub(rf"{re.escape(str(root))}/|(?<=\s|I)(\.\./)+", "", " ".join(words))
        text = re.sub(rf"{re.escape(str(root))}|(?<= -[IL])\.\.?(?= )", "", text)
        if "-shared" in words:
            subject = os.path.basename(words[words.index("-o") + 1])
        else:
            subject = os.path.normpath(
                re.findall(r"(?:^| )([^- ]\S*\.(?:c|cc|cpp|cu))\b(?!\.)", text)[-1]
            )
        options = re.sub(rf"(?<!\S)(?:{NOT_COMPARED.pattern})(?!\S)", "", text).split()
        options = [re.sub(r"(?<=^-[IL])\./|/$", "", word) for word in options]
        options = [re.sub(r"\+\+1[147]$", "++20", word) for word in options]  # a correction
        if "-arch=compute_50" in options:  # another, since nvcc has dropped it
            options.remove("-arch=compute_50")
            options.append("--generate-code=arch=compute_75,code=compute_75")
        if "-shared" in words:  # opforge adds the toolkit's folders, and names a library's version
            options = [re.sub(r"^-l:lib(\w+)\.so.*", r"-l\1", word) for word in options]
            options = list(dict.fromkeys(word for word in options if not word.startswith("-L")))
        found.setdefault(subject, []).append((compiler == "nvcc", options))
    return [
        f"{subject} {'nvcc' if is_nvcc else 'host'} {option}"
        for subject, commands in sorted(found.items())
        for is_nvcc, options in sorted(commands)
        for option in options
    ]


def listed(wheel):
    return sorted(name for name in members(wheel) if "/_opforge" not in name)


@pytest.mark.parametrize("requirement", PUBLISHED)
def test_the_commands_and_the_wheel_agree(requirement, cuda_python, stand_ins, tmp_path):
    is_new = (
        "True" in run(cuda_python, "-c", "import sys; print(sys.version_info > (3, 13))").stdout
    )
    if is_new and requirement.startswith("mmcv"):
        pytest.skip("its setup.py fails by itself from Python 3.13 on")
    if requirement.startswith(("megablocks", "torchpairwise", "tvdcn")):
        pytest.skip("it demands an older torch")
    (stand_ins["NOTES"] / "commands").unlink(missing_ok=True)
    root = unpack_from_index(requirement, tmp_path / "project")
    cache = tmp_path / "cache"
    wheel = Project(root, cuda_python).wheel(USE_CUDA="1", XDG_CACHE_HOME=cache, **stand_ins)
    ours = noted(stand_ins["NOTES"], root)
    # Where opforge has installed what this setup.py needs, and the target lacks.
    tools = sorted(
        cache.glob("opforge/projects/**/tools-*/lib/*/site-packages"), key=os.path.getmtime
    )
    shutil.rmtree(root)
    unpack_from_index(requirement, root)
    asking = dict.fromkeys(("FORCE_CUDA", "USE_CUDA", "TORCH_NO_COMPILER_WRAPPER"), "1")
    asking |= {"PYTHONPATH": tools[-1]} if tools else {}
    run(cuda_python, "-c", OWN_BUILD_BESIDE_A_GPU, cwd=root, **stand_ins, **asking)
    (own,) = (root / "own").iterdir()
    theirs = noted(stand_ins["NOTES"], root)
    differences = list(difflib.unified_diff(theirs, ours, n=1))
    assert not differences, "\n".join(differences[:30])
    assert (wheel.name, listed(wheel)) == (own.name, listed(own))
