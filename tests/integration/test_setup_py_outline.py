"""What a release learns of a setup.py before it builds a wheel."""

import pytest

from harness import context
from opforge.inputs.probe_cache import ProbeCache
from opforge.project.loading import load
from opforge.setup_py.outline import outline
from opforge.setup_py.simulation.simulator import simulating
from opforge.toolchain.target_choice import existing_target

pytestmark = pytest.mark.long


def test_its_variants_show_without_a_gpu_and_without_a_change(copy_project):
    project = copy_project("legacy")
    project.edit("setup.py", 'kernel.cu"]))', 'kernel.cu"], libraries=["cublas"]))')
    root, given, before = project.root, context(), sorted(project.root.rglob("*"))
    target = existing_target(None, str(project.python), given.environ, ProbeCache(), root)
    with simulating(root, target, [], given) as simulator:
        outlined, shipped = outline(load(root), simulator)
    without, with_cuda = outlined.settings.libraries.values()
    assert (outlined.name, outlined.document["project"]["version"]) == ("legacy", "1.2")
    assert (without.when, with_cuda.when, outlined.settings.abi) == ("NO_CUDA", "USE_CUDA", "aten")
    assert "-lcublas" in with_cuda.link_flags
    assert "lib/legacy/data/table.txt" in shipped
    assert sorted(root.rglob("*")) == before
