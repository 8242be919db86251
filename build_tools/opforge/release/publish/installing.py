"""The command that installs one version, for each setup that it serves."""

import re
import shlex
from collections.abc import Iterable
from html import escape

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from opforge.base.versions import release_of
from opforge.package.record import BuildRecord
from opforge.release.publish import markup
from opforge.release.publish.manifest import Manifest, WheelEntry
from opforge.toolchain import platforms

_WHICH_TORCH = 'python -c "import torch; print(torch.__version__)"'


def section(manifest: Manifest) -> str:
    by_index: dict[str, list[WheelEntry]] = {}
    for wheel in manifest["wheels"]:
        by_index.setdefault(wheel["index"], []).append(wheel)
    rows = (_row(manifest, wheels) for wheels in by_index.values())
    table = markup.table(["Your torch", "Runs on", "Python", "System", "Command"], rows)
    return (
        f"{_from_pypi(manifest)}<p>Install torch first. <kbd>{escape(_WHICH_TORCH)}</kbd> tells "
        f"which one you have. With uv, write <code>uv pip</code> for <code>pip</code>.</p>\n"
        f"<section>{table}</section>"
    )


def _from_pypi(manifest: Manifest) -> str:
    """The paragraph on PyPI, for a tagged release. Until then the name may be a stranger's."""
    uploads = [item["file"] for item in manifest.get("pypi", ())]
    has_wheel = any(name.endswith(".whl") for name in uploads)
    if not (uploads and "tag" in manifest and (has_wheel or "address" in manifest)):
        return ""
    wanted = escape(shlex.quote(f"{manifest['name']}=={manifest['version']}"))
    effect = (
        "gets the wheel that serves most setups" if has_wheel else "picks the wheel for your torch"
    )
    return (
        f"<p><kbd>pip install {wanted}</kbd> {effect}. To choose one yourself, use the table.</p>\n"
    )


def _row(manifest: Manifest, wheels: list[WheelEntry]) -> list[str]:
    build, first = BuildRecord.from_json(wheels[0]["build"]), wheels[0]
    parsed = [parse_wheel_filename(wheel["file"]) for wheel in wheels]
    tags = [tag for _, _, _, its_own in parsed for tag in its_own]
    # No package on PyPI has a label, so the pin keeps a stranger's of the same name out.
    option = "--extra-index-url" if parsed[0][1].local else "--index-url"
    wanted = escape(shlex.quote(f"{manifest['name']}=={parsed[0][1]}"))
    address = f"<var>{escape(manifest.get('address', 'ADDRESS'))}</var>/{escape(first['index'])}"
    return [
        escape(_torch(build)),
        escape(_devices(build)),
        _lines(_python(tag, first.get("requires_python")) for tag in tags),
        _lines(_system(tag.platform) for tag in tags),
        f"<kbd>pip install {wanted} {option} {address}</kbd>",
    ]


def _torch(build: BuildRecord) -> str:
    gpu = build.gpu_code
    if build.abi.uses_aten:
        versions = "{}.{}".format(*release_of(build.torch))
        kind = f", for {gpu.accelerator.title} {Version(gpu.version).major}" if gpu else ""
        return versions + kind
    needs_gpu_build = any(item.accelerator and not item.gpu_only for item in build.libraries)
    kind = f", for {gpu.accelerator.title}" if gpu and needs_gpu_build else ""
    return f"{build.min_torch} or newer{kind}"


def _devices(build: BuildRecord) -> str:
    if (gpu := build.gpu_code) is None:
        return "CPU"
    driver = gpu.accelerator.runs_on.format(major=Version(gpu.version).major)
    return driver if all(item.gpu_only for item in build.libraries) else f"CPU, and {driver}"


def _python(tag: Tag, required: str | None) -> str:
    if not tag.interpreter.startswith("cp"):
        return re.sub(r"^>=([\d.]+)$", r"\1 or newer", required or "any")
    version = f"{tag.interpreter[2]}.{tag.interpreter[3:]}"
    return f"{version} or newer" if tag.abi == "abi3" else version


def _system(platform: str) -> str:
    if platform == platforms.ANY:
        return "any, without compiled code"
    return re.sub(r"^(?:many)?linux(?:_\d+_\d+|\d*)_", "Linux ", platform).replace(
        "win_", "Windows "
    )


def _lines(texts: Iterable[str]) -> str:
    return "<br>".join(map(escape, sorted(set(texts))))
