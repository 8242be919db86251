"""No credential reaches the terminal or a log. All tokens here are made up."""

import io
import sys

import pytest

from opforge.base.context import Context
from opforge.base.errors import BuildError
from opforge.base.log import Logger
from opforge.base.redaction import Redactor, without_login
from opforge.release.builders.build_log import run_logged

VARIABLES = {
    "GH_TOKEN": "made-up-token",
    "SIGNING_KEY": "first-made-up-line\nsecond-made-up-line",
    "PIP_INDEX_URL": "https://me:made-up-password@example.invalid/simple",
    "TOKENIZERS_PARALLELISM": "disabled",
    "GIT_AUTHOR_NAME": "Somebody",
    "CACHE_KEY": "linux-x86_64",
    "TOKEN_FILE": "/run/secret",
    "DB_PASSWORD": "test",
    "MAX_TOKENS": "4096",
    "OAUTH_TOKEN_URL": "https://example.invalid/login",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("push https://user:a@b@host/x@v1 failed", "push https://****@host/x@v1 failed"),
        ("'a @ git+https://abc@host/a.git'", "'a @ git+https://****@host/a.git'"),
        ("redis://:abc@host|redis://def@other", "redis://****@host|redis://****@other"),
        ("https://host/a?x=1&X-Amz-Signature=abc&y", "https://host/a?x=1&X-Amz-Signature=****&y"),
        ("https://me:a/b#c@host:80/a@v1", "https://****@host:80/a@v1"),
        ('"https://host?token=abc\\""', '"https://host?token=****\\""'),
        ("AUTHORIZATION: basic abc=", "AUTHORIZATION: basic ****"),
        ("-DKEY=made-up-token, made-up-password", "-DKEY=****, ****"),
        ("second-made-up-line", "****"),
    ],
)
def test_credentials_are_masked(text, expected):
    assert Redactor(VARIABLES)(text) == expected
    assert Redactor(VARIABLES).found_in(text)


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host/a.git@v1 git@host:a.git git+file:///a@v1 https://${USER}:${KEY}@host",
        "git+https://host:8443/a.git@v1",
        '["https://host","me@host"]',
        "disabled Somebody linux-x86_64 /run/secret test 4096 https://example.invalid/login",
    ],
)
def test_other_text_stays(text):
    assert Redactor(VARIABLES)(text) == without_login(text) == text
    assert Redactor(VARIABLES).found_in(text) == {}


@pytest.mark.parametrize(
    "name",
    ["SECRETKEY", "MY_SECRETS", "API_TOKEN2", "SECRET_WEBHOOK_URL", "API_KEY_PROD", "DB_PWD"],
)
@pytest.mark.parametrize("value", ["made-up-token", "made2up"])
def test_a_secret_variable_is_known_by_any_part_of_its_name(name, value):
    assert Redactor({name: value})(f"-DKEY={value}") == "-DKEY=****"


def test_an_address_can_be_written_down_without_its_login():
    assert without_login("git+https://me:abc@host/a.git@v1") == "git+https://host/a.git@v1"


def test_every_kind_of_output_is_masked(tmp_path):
    out = io.StringIO()
    log = Logger(out, out, VARIABLES)
    for write in (log.say, log.data, log.progress, log.warn, log.error, log.aside().say):
        write("made-up-token")
    assert out.getvalue().count("****") == 6
    command = [sys.executable, "-c", "import os; exit(os.environ['GH_TOKEN'])"]
    with pytest.raises(BuildError):
        run_logged(command, tmp_path, Context(VARIABLES, log), failure="it failed")
    assert (tmp_path / "build.log").read_text() == "****\n"
