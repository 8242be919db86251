"""The build step that writes the copies. It runs in the build folder."""

import codecs
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from opforge.base import files
from opforge.codegen.translation import FOLDER
from opforge.toolchain.accelerators import hipify

_NOTES, _FORMAT = Path("translation-notes.json"), 1
# It maps bytes to characters and back, whatever the encoding of a file really is.
_ANY_BYTES = "latin-1"


def main(arguments: list[str]) -> None:
    """The arguments are the list of copies, and the files of the translator."""
    listing, tools = json.loads(Path(arguments[0]).read_bytes()), arguments[1:]
    copies: dict[str, dict[str, Any]] = listing["copies"]
    _remove_all_but(copies)
    for folder in listing["folders"]:
        os.makedirs(folder, exist_ok=True)
    version, notes = [*map(files.sha256, tools)], files.load_state(_NOTES, _FORMAT)
    keys, stale = {}, {}
    for place, copy in copies.items():
        if "same_as" in copy:
            files.write_if_changed(Path(place), os.fsencode(f'#include "{copy["same_as"]}"\n'))
            continue
        content = Path(copy["original"]).read_bytes()
        keys[place] = files.fingerprint(version, copy, hashlib.sha256(content).hexdigest())
        if not os.path.isfile(place) or notes.get(place) != [keys[place], files.sha256(place)]:
            stale[place] = content.removeprefix(codecs.BOM_UTF8).decode(_ANY_BYTES)
    results = hipify.translate([*stale.items()], listing["torch"]) if stale else ()
    for place, (preface, text) in zip(stale, results, strict=True):
        start = os.fsencode(f'{preface}#line 1 "{copies[place]["original"]}"\n')
        files.write_if_changed(Path(place), start + text.encode(_ANY_BYTES))
    files.save_state(_NOTES, _FORMAT, {p: [key, files.sha256(p)] for p, key in keys.items()})


def _remove_all_but(copies: dict[str, Any]) -> None:
    """The copy of a header that is gone must not be found by an #include."""
    for folder, _, names in os.walk(FOLDER, topdown=False):
        for path in {f"{folder}/{name}" for name in names} - copies.keys():
            os.unlink(path)
        if not os.listdir(folder):
            os.rmdir(folder)
