"""Finds credentials in text, so that no message, log or published file has one."""

import re
from collections.abc import Mapping

MASK = "****"

_SECRET_NAME = (
    r"(?i)(?!.*((CACHE|PUBLIC)_KEY|_FILE|_PATH|_DIR|TOKEN\w*_UR[LI])$)"
    r".*((TOKEN(?!IZ)|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|PRIVATE)_?KEY).*"
    r"|_(KEY|AUTH|PAT|PASS|PWD|CREDENTIALS?))"
)
_ORDINARY = r"[a-zA-Z]{0,7}|[\d.]{0,7}|.{0,4}"  # such as "true", which any text may have
# A token may stand in the place of the user's name. Only ssh never has one there.
_LOGIN = r"(?<=://)(?<!ssh://)[^\s/\"?#]+(?=@)"
_IN_TEXT = (
    _LOGIN,
    r"(?<=://)[\w.%-]+:(?!\d*[/@])[^\s\"@]{1,200}(?=@)",  # a password with a bare / or # in it
    r"(?i)[?&][\w-]{0,30}(?:token|secret|password|key|sig|signature|credential)=([^\s&#\"'\\]+)",
    r"(?i)authorization: *(?:basic|bearer|token) +([^\s\"'\\]+)",
)
_PLACEHOLDER = r"([\w-]+:)?\$\{\w+\}(:\$\{\w+\})?"  # pip fills these in from variables


class Redactor:
    """Knows a credential by its place in a URL or header, or as the value of a secret variable."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._variables: dict[str, str] = {}
        for name, value in environ.items():
            if re.fullmatch(_SECRET_NAME, name):
                parts = [line.strip() for line in value.splitlines()]
            else:  # a program may quote the password of an address by itself
                parts = [login.rpartition(":")[2] for login in re.findall(_LOGIN, value)]
            self._variables |= {part: name for part in parts if not re.fullmatch(_ORDINARY, part)}

    def found_in(self, text: str) -> dict[str, str]:
        """Each credential, with words that say where it comes from."""
        placed = (item for pattern in _IN_TEXT for item in re.findall(pattern, text))
        found = {item: "a credential in a URL" for item in placed if _is_real(item)}
        return found | {v: f"the value of {n}" for v, n in self._variables.items() if v in text}

    def __call__(self, text: str) -> str:
        for value in sorted(self._variables, key=len, reverse=True):
            text = text.replace(value, MASK)
        for pattern in _IN_TEXT:
            text = re.sub(pattern, _masked, text)
        return text


def without_login(url: str) -> str:
    return re.sub(f"{_LOGIN}@", lambda login: "" if _is_real(login[0][:-1]) else login[0], url)


def _is_real(credential: str) -> bool:
    return not re.fullmatch(_PLACEHOLDER, credential)


def _masked(match: re.Match[str]) -> str:
    """The credential is the pattern's group, or else all of it."""
    credential = match[match.lastindex or 0]
    return match[0].removesuffix(credential) + MASK if _is_real(credential) else match[0]
