"""Plans for a machine that exists only as values, so that no compiler or torch is needed."""

from harness import context
from opforge.plan.planning import make_plan
from opforge.project import flags
from opforge.project.loading import load
from opforge.toolchain import accelerators
from opforge.toolchain.accelerators.interface import GpuLibraries, Toolkit
from opforge.toolchain.compiler import Compiler
from opforge.toolchain.platforms.linux import Linux
from opforge.toolchain.resources import Resources
from opforge.toolchain.survey import Toolchain
from opforge.toolchain.target import Python, Target, Torch

GCC = Compiler(["/bin/c++"], "gcc", "12.2", "an identity", lists_link_inputs=True)
PYTHON = Python(
    executable="/env/bin/python",
    version="3.12.1",
    is_environment=True,
    include="/env/include",
    site_packages="/env/site",
    search_path=["/env/site"],
    module_suffix=".cpython-312-x86_64-linux-gnu.so",
    abi_flags="",
)
NVCC = Toolkit(
    accelerators.ALL[0], "/cuda/bin/nvcc", "/bin/c++", "/cuda", "13.0", "id", ["7.5", "8.0", "9.0"]
)


def torch(version="2.13.0", **build_versions):
    folder = "/env/site/torch"
    return Torch(version, build_versions, folder, folder, cxx11_abi=True, cxx_standard=20)


def plan_for(
    project, purpose="rebuild", *, given=None, machine="x86_64", target_torch=None, **parts
):
    """`given` holds flags, and `parts` replace fields of the toolchain."""
    platform = Linux(f"linux-{machine}", machine)
    toolkit = parts.get("toolkit")
    automatic = {
        item.flag: flags.Switch(toolkit is not None and toolkit.accelerator is item, "imagined")
        for item in accelerators.ALL
    }
    toolchain = Toolchain(
        target=Target(PYTHON, target_torch or torch(), platform, "imagined"),
        cxx=GCC,
        cc=None,
        toolkit=None,
        local_gpus=[],
        cache_program=None,
        automatic=automatic,
        resources=Resources(cores=4, free_bytes=64 << 30),
        variables={},
        packages={},
        gpu_libraries=GpuLibraries({}, {}),
    )._replace(**parts)
    loaded, alone = load(project.root), context()._replace(environ={})
    choices = flags.read(loaded, given or {}, "command line", accelerators.built_in_flags(), alone)
    return make_plan(loaded, choices, toolchain, purpose)
