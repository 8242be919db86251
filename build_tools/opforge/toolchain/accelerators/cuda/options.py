"""nvcc's spelling of options, and those that concern a device link."""

import re
from collections.abc import Sequence

from opforge.cxx.command import arguments

_SHARED_WITH_GCC = ("-D", "-U", "-I", "-isystem", "-include")
_FOR_THE_DEVICE_LINK = re.compile(
    r"(?:^| )(-G\b|--device-debug|-dlto|--dlink-time-opt|-lineinfo|--generate-line-info"
    r"|--?allow-unsupported-compiler"
    r"|(?:-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code"
    r"|-Xnvlink|--nvlink-options|--?compress-mode)[= ]\S+)"
)


def for_preprocessor(words: Sequence[str]) -> list[str]:
    """Respells GCC's options for nvcc, which knows few, and splits every value at its commas."""
    found = []
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith(_SHARED_WITH_GCC) or before in _SHARED_WITH_GCC:
            escaped = re.sub(r"(?<!\\),", r"\\,", word)
            found += re.sub(r"^(-isystem|-include)(?=.)", "\\1\0", escaped).split("\0")
        elif word.startswith("-Wp,"):
            found += for_preprocessor(word.split(",")[1:])
        else:
            found.append(
                f'-Xcompiler="{word}"' if "," in word or " " in word else f"-Xcompiler={word}"
            )
    return found


def is_relocatable(words: Sequence[str]) -> bool:
    items = arguments(" ".join(words).split())  # one word may be a whole variable
    choices = [item.value for item in items if item.name in ("-rdc", "-dc")]
    return bool(choices) and choices[-1] != "false"


def for_device_link(words: Sequence[str]) -> list[str]:
    """The options that a device link needs. A family's code displaces its plain architecture's."""
    text = " ".join(words)
    plain = tuple(re.findall(r"(code=sm_\d+)f\b", text))
    found = dict.fromkeys(option.replace(" ", "=") for option in _FOR_THE_DEVICE_LINK.findall(text))
    return [option for option in found if not option.endswith(plain)]
