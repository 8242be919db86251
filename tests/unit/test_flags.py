import pytest

from harness import PROJECTS, Project, context
from opforge.base.errors import ConfigError
from opforge.project import flags
from opforge.project.loading import load
from opforge.toolchain.accelerators import built_in_flags

DEMO = load(PROJECTS / "demo")


def read(environ, given=None, project=DEMO):
    alone = context()._replace(environ=environ)
    return flags.read(project, given or {}, "command line", built_in_flags(), alone)


def resolve(environ, given=None, project=DEMO):
    return flags.resolve(read(environ, given, project), {})


def with_flags(tmp_path, **entries):
    (tmp_path / "pyproject.toml").write_bytes(DEMO.file.read_bytes())
    Project(tmp_path, None).configure("flags", **entries)
    return load(tmp_path, check_files=False)


@pytest.mark.parametrize("text", ["1", "on", "ON", "True", " yes\t", "YES\r"])
def test_words_for_on(text):
    assert resolve({"USE_FAST": text})["USE_FAST"] == flags.Switch(True, "environment")
    assert not resolve({"NO_FAST": text})["USE_FAST"].on


@pytest.mark.parametrize("text", ["0", "off", "Off", "FALSE", " no "])
def test_words_for_off(text):
    assert resolve({"USE_FAST": text})["USE_FAST"] == flags.Switch(False, "environment")
    assert resolve({"USE_TEST": text})["NO_TEST"].on


@pytest.mark.parametrize("text", ["", "  "])
def test_empty_means_unset(text):
    assert resolve({"DEBUG": text, "MAX_JOBS": text})["DEBUG"].origin == "default"


@pytest.mark.parametrize("text", ["2", "y", "enable", "0x1", "1 0", "None"])
def test_other_words_are_refused(text):
    with pytest.raises(ConfigError, match=r"DEBUG cannot be .* \(environment\)"):
        resolve({"DEBUG": text})


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "\N{SUPERSCRIPT TWO}"])
def test_a_job_count_is_a_positive_whole_number(text):
    with pytest.raises(ConfigError, match="MAX_JOBS cannot be"):
        resolve({"MAX_JOBS": text})


def test_both_spellings_must_agree():
    assert resolve({"USE_FAST": "1", "NO_FAST": "0"})["USE_FAST"].on
    with pytest.raises(ConfigError, match="USE_FAST=1 and NO_FAST=yes contradict"):
        resolve({"USE_FAST": "1", "NO_FAST": "yes"})


def test_precedence(tmp_path):
    project = with_flags(tmp_path, DEBUG=True, MAX_JOBS=3)
    assert resolve({}, {}, project)["DEBUG"] == flags.Switch(True, "pyproject.toml")
    assert resolve({"DEBUG": "0"}, {}, project)["DEBUG"] == flags.Switch(False, "environment")
    assert resolve({"DEBUG": "0"}, {"DEBUG": "1"})["DEBUG"] == flags.Switch(True, "command line")
    assert resolve({"NO_FAST": "1"}, {"USE_FAST": "1"})["USE_FAST"].on
    assert read({}, {}, project).options["MAX_JOBS"].value == "3"
    assert read({"MAX_JOBS": " 5"}, {}, project).options["MAX_JOBS"].value == "5"


def test_a_flag_goes_off_with_the_one_it_requires():
    assert resolve({})["USE_FASTER"] == flags.Switch(False, "requires USE_FAST")
    assert resolve({"USE_FAST": "1"})["USE_FASTER"].on
    with pytest.raises(ConfigError, match=r"USE_FASTER=1 .* requires USE_FAST"):
        resolve({"USE_FASTER": "1"})


def test_requirements_chain_in_any_order(tmp_path):
    project = with_flags(
        tmp_path,
        USE_A={"default": True, "requires": ["USE_B", "NO_CUDA"]},
        USE_B={"default": True, "requires": "USE_FASTER"},
    )
    assert not resolve({}, {}, project)["USE_A"].on
    assert resolve({"USE_FAST": "1"}, {}, project)["USE_A"].on
    assert not resolve({"USE_FAST": "1", "USE_CUDA": "1"}, {}, project)["USE_A"].on


def test_a_chain_may_be_of_any_length(tmp_path):
    links = [f'F{n} = {{ default = true, requires = "F{n + 1}" }}' for n in range(2000)]
    table = "[tool.opforge.flags]"
    text = DEMO.file.read_text().replace(table, "\n".join([table, *links, "F2000 = {}"]))
    (tmp_path / "pyproject.toml").write_text(text)
    project = load(tmp_path, check_files=False)
    assert not resolve({}, {}, project)["F0"].on
    assert resolve({"F2000": "1"}, {}, project)["F0"].on


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ({"USE_FAST": {"requires": "USE_FASTER"}}, "circle: USE_FAST -> USE_FASTER -> USE_FAST"),
        ({"USE_A": {"requires": "USE_FATS"}}, "did you mean 'USE_FAST'"),
        ({"USE_CUDAA": False}, "did you mean USE_CUDA"),
        ({"USE_NEW": True}, "USE_NEW = { default = false }"),
        ({"USE_CUDA": {"help": "On if found"}}, "takes only a value"),
        ({"DEBUG": {"default": True, "requires": "USE_FAST"}}, "takes only a value"),
        ({"USE A": {}}, "cannot be named"),
        ({"DEBUG": "sometimes"}, "pyproject.toml"),
        ({"NO_FAST": {"default": True}}, "the same flag"),
    ],
)
def test_wrong_declarations(tmp_path, entries, complaint):
    with pytest.raises(ConfigError) as caught:
        resolve({}, {}, with_flags(tmp_path, **entries))
    assert complaint in str(caught.value)


def test_an_unknown_flag_on_the_command_line_is_refused():
    with pytest.raises(ConfigError, match="did you mean 'USE_CUDA'"):
        resolve({}, {"USE_CUDAA": "1"})


@pytest.mark.parametrize(
    ("name", "meant"),
    [("USE_CUDAA", "USE_CUDA"), ("use_cuda", "USE_CUDA"), ("NO_TESTS", "NO_TEST")],
)
def test_a_near_miss_in_the_environment_gets_a_warning(capsys, name, meant):
    resolve({name: "1"})
    assert f"did you mean {meant}?" in capsys.readouterr().err


def test_the_variables_of_other_programs_get_none(capsys):
    resolve(dict.fromkeys(["NO_COLOR", "NO_PROXY", "USER", "USE_CUDNN", "DEBIAN_FRONTEND"], "1"))
    assert capsys.readouterr().err == ""
