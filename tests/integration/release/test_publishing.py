"""From a tag to GitHub's releases and Pages, with the real git and gh."""

import json
import os
import random
import shlex
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import context, opforge, opforge_command, run
from opforge.base.errors import BuildError, ConfigError
from opforge.release import summary
from opforge.release.hosting import assets, branch, gh, site
from opforge.workflows import publish as publishing
from opforge.workflows import release as releasing


@pytest.fixture
def out(demo):
    demo.write(".gitignore", "wheels/\nbuild/\n")
    return demo.root / "wheels"


@pytest.fixture
def publish(demo, out, github, monkeypatch):
    monkeypatch.chdir(demo.root)
    return lambda folder=out: publishing.publish(folder, context(**github.variables))


def listed(github, index="cpu"):
    return [
        f["filename"] for f in json.loads(github.page(f"wheels/{index}/demo/index.json"))["files"]
    ]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        *((tag, None) for tag in ("v1.0", "1.0.0", "demo-v1.0", "packages/demo/1.0")),
        *((tag, "the version of demo is 1.0") for tag in ("v1.1", "v1.0rc1", "v2.0-1", "nightly")),
    ],
)
def test_the_tag_must_name_the_version(release, demo, github, tag, message):
    github.push(demo.root, tag)
    if message:
        with pytest.raises(ConfigError, match=message):
            release(tag=tag)
    else:
        release(tag=tag, only_list="variants")


def test_the_tag_must_be_what_is_built(release, demo, github):
    github.push(demo.root)
    with pytest.raises(ConfigError, match="git has no tag"):
        release(tag="v1.0")
    github.push(demo.root, "v1.0")
    demo.write("csrc/more.cpp", "")
    with pytest.raises(ConfigError, match="files differ"):
        release(tag="v1.0")
    github.push(demo.root)
    with pytest.raises(ConfigError, match="not what is checked out"):
        release(tag="v1.0")


@pytest.mark.long
def test_versions_from_separate_jobs_add_up(release, publish, demo, out, github, tmp_path):
    demo.configure("release", index=github.site)
    for old, new in (("1.0", "1.0"), ("1.0", "1.1")):
        demo.edit("pyproject.toml", f'"{old}"', f'"{new}"')
        github.push(demo.root, f"v{new}")
        for variant in ("cpu", "cu130"):
            release(tag=f"v{new}", variants=(variant,), out=out / new / variant)
        publish(out / new)
    assert [name.split("-")[1] for name in listed(github, "cu130")] == ["1.0+cu130", "1.1+cu130"]
    assert sorted(path.suffix for path in (out / "1.1/to-pypi").iterdir()) == [".gz", ".whl"]
    assert not github.releases["v1.1"]["draft"]
    assert b".whl" not in github.git("ls-tree", "-r", "--name-only", "gh-pages")
    assert b"<kbd>pip install demo==1.1</kbd>" in github.page("wheels/index.html")

    pip = (sys.executable, "-m", "pip", "--isolated", "download", "--no-deps", "--no-cache-dir")
    run(*pip, "-d", tmp_path, "-i", f"{github.site}/cpu", "demo==1.0", PIP_CONFIG_FILE=os.devnull)
    assert [wheel.name for wheel in tmp_path.glob("*.whl")] == listed(github)[:1]

    before = github.git("rev-parse", "gh-pages")
    publish(out / "1.1")
    assert github.git("rev-parse", "gh-pages") == before


@pytest.mark.long
def test_a_failed_upload_lists_nothing_and_may_be_repeated(release, publish, demo, out, github):
    github.push(demo.root, "v1.0")
    release(tag="v1.0", variants=("cpu",))
    publish()
    release(tag="v1.0")
    github.refused_upload = next(out.glob("cu130/demo/*.whl")).name
    with pytest.raises(BuildError, match="gh release upload"):
        publish()
    assert github.page("wheels/cu130/index.html") is None
    github.refused_upload = None
    publish()
    assert len(listed(github, "cu130")) == 1


@pytest.mark.long
def test_nightlies_are_pruned_and_never_replaced(release, publish, demo, out, github, monkeypatch):
    def nightly(day, folder):
        clock = SimpleNamespace(now=lambda _: datetime(2030, 1, day, tzinfo=UTC))
        monkeypatch.setattr(releasing, "datetime", clock)
        release(nightly=True, variants=("cpu",), out=out / folder)
        publish(out / folder)

    monkeypatch.setattr(site, "NIGHTLIES_KEPT", 2)
    github.push(demo.root, "v1.0")
    release(tag="v1.0", variants=("cpu",), out=out / "tagged")
    publish(out / "tagged")
    for day in (1, 2, 3):
        nightly(day, str(day))
    kept = ["1.0+cpu", "1.0.dev20300102+cpu", "1.0.dev20300103+cpu"]
    assert [name.split("-")[1] for name in listed(github)] == kept
    assert github.releases["nightly"]["prerelease"]
    assert len(github.releases["nightly"]["files"]) == 6
    assert b"20300101" not in github.page("wheels/index.html")
    assert github.page("wheels/releases/demo-1.0.dev20300101/manifest.json") is None
    demo.write("csrc/more.cpp", "")
    with pytest.raises(BuildError, match="already published"):
        nightly(3, "again")

    # In a full release, older ones make room first, and so does what a failed run has left.
    monkeypatch.setattr(assets, "MOST_FILES", 5)
    github.releases["nightly"]["files"]["demo-1.0.dev20291231.tar.gz"] = b"never listed"
    nightly(4, "4")
    assert [name.split("-")[1] for name in listed(github)] == ["1.0+cpu", "1.0.dev20300104+cpu"]
    assert len(github.releases["nightly"]["files"]) == 3
    monkeypatch.setattr(assets, "MOST_FILES", 2)
    with pytest.raises(ConfigError, match="would have 6 files"):
        nightly(5, "5")
    assert len(listed(github)) == 2


def test_the_rest_of_the_branch_stays_and_the_site_must_answer(
    release, publish, demo, github, monkeypatch
):
    demo.configure("release", index=f"{github.url}/elsewhere")
    demo.write("index.html", "the manual")
    github.push(demo.root, "v1.0")
    github.git("branch", "gh-pages", "main")
    release(tag="v1.0", variants=("cpu",))
    monkeypatch.setattr(publishing, "_SECONDS_TO_DEPLOY", 0)
    with pytest.raises(BuildError, match="does not serve it"):
        publish()
    assert github.page("index.html") == b"the manual"
    assert github.page(".nojekyll") is None
    assert len(listed(github)) == 1


def test_only_a_whole_tagged_release_is_published(release, publish, demo, out, github):
    assert "holds no release" in opforge("publish", out, expect=2).stderr
    github.push(demo.root, "v1.0")
    release(variants=("cpu",))
    with pytest.raises(ConfigError, match="that has a tag"):
        publish()
    release(variants=("cpu",), tag="v1.0")
    next(out.glob("cpu/demo/*.whl")).write_text("damaged")
    with pytest.raises(BuildError, match="not the file that was released"):
        publish()
    assert github.releases == {}


@pytest.fixture
def tagged(release, demo, out, github):
    """The folder `out` has the cpu variant of v1.0."""
    github.push(demo.root, "v1.0")
    release(tag="v1.0", variants=("cpu",))


def test_nothing_but_its_own_branch_changes(tagged, demo, out, github, tmp_path):
    git = partial(run, "git", "-C", demo.root)
    git("remote", "set-url", "origin", tmp_path / "only-for-fetching")
    git("remote", "set-url", "--push", "origin", os.path.relpath(github.repository, demo.root))
    git("worktree", "add", "-b", "work", tree := demo.root.with_name("tree"))
    (tmp_path / "settings").write_text('[remote "origin"]\nmirror = true\n')
    before = git("for-each-ref").stdout, github.git("for-each-ref")
    alias = f"alias.ship=!{shlex.join(opforge_command('publish', out))}"
    settings = {"GIT_CONFIG_GLOBAL": tmp_path / "settings", "GIT_NAMESPACE": "other"}
    run("git", "-c", alias, "ship", cwd=tree, **github.variables, **settings)
    assert len(listed(github)) == 1
    assert github.pages_builds == [github.git("rev-parse", "gh-pages")]
    assert github.git("ls-tree", "--name-only", "gh-pages").split() == [b".nojekyll", b"wheels"]
    github.git("branch", "-D", "gh-pages")
    assert (git("for-each-ref").stdout, github.git("for-each-ref")) == before
    assert run("git", "status", "--porcelain", cwd=tree).stdout == ""


def test_gh_sees_only_origin_and_no_token_is_shown(tagged, demo, out, github):
    address = github.url.replace("//", "//me:made-up-token@")
    run("git", "remote", "add", "upstream", f"{github.url}/upstream.git", cwd=demo.root)
    with branch.checked_out(demo.root, context().environ) as checkout:
        assert run("git", "remote", cwd=checkout.folder).stdout == "origin\n"
    run("git", "remote", "set-url", "origin", f"{address}/absent.git", cwd=demo.root)
    output = opforge("publish", out, cwd=demo.root, expect=1, **github.variables).output
    assert "//****@127.0.0.1" in output
    assert "made-up-token" not in output


@pytest.mark.long
def test_a_file_that_another_run_has_uploaded_is_never_replaced(tagged, publish, out, github):
    wheel = next(out.glob("cpu/demo/*.whl"))
    github.releases["v1.0"] = {"draft": False, "files": {wheel.name: b"another build"}}
    with pytest.raises(BuildError, match="with other content"):
        publish()
    assert github.releases["v1.0"]["files"] == {wheel.name: b"another build"}
    assert github.page("wheels/index.html") is None
    github.releases["v1.0"]["files"][wheel.name] = wheel.read_bytes()
    publish()
    assert listed(github) == [wheel.name]


@pytest.mark.long
def test_a_sealed_release_is_whole_despite_rate_limits(
    tagged, release, publish, github, monkeypatch
):
    github.seals_releases, github.uploads_per_pause = True, 1
    pause = SimpleNamespace(sleep=lambda _: setattr(github, "uploads", 0))
    monkeypatch.setattr(gh, "time", pause)
    publish()
    assert (len(github.releases["v1.0"]["files"]), len(listed(github))) == (3, 1)
    github.uploads_per_pause = None
    release(tag="v1.0")
    with pytest.raises(BuildError, match="seals each release"):
        publish()


def test_what_nobody_could_download_is_not_published(tagged, publish, github):
    github.is_private = True
    with pytest.raises(ConfigError, match="is private"):
        publish()
    github.is_private, github.releases["v1.0"] = False, {"draft": True, "files": {}}
    with pytest.raises(ConfigError, match="is a draft"):
        publish()
    assert (github.uploads, github.page("wheels/index.html")) == (0, None)


def test_a_credential_in_the_metadata_is_not_released(release, out, stand_in):
    stand_in.requires = ("inner @ git+https://made-up-token@example.invalid/inner.git",)
    with pytest.raises(ConfigError, match="would publish a credential in Requires-Dist"):
        release(variants=("cpu",))
    assert not list(out.rglob("*.whl"))


def test_what_pypi_would_refuse_does_no_harm(release, demo, github):
    names = ["a-1-py3-none-any.whl", "a-1-py3-none-manylinux_2_28_x86_64.whl", "a-1.tar.gz"]
    assert summary.upload_command(map(Path, names)).split()[2:] == [*names[1:], names[0]]
    (demo.root / "data.bin").write_bytes(random.randbytes(1_000_000))
    demo.configure("release", max_size_mb=1)
    github.push(demo.root, "v1.0")
    with pytest.raises(BuildError, match=r"demo-1.0.tar.gz is .* over the limit of 1 MB"):
        release(tag="v1.0")
