"""The instructions of each function in an object file, without what depends on its position."""

import re

from harness import run

_FUNCTION = re.compile(r"(?m)^[0-9a-f]+ <(.+)>:$|^\s*Function : (\S+)")
_POSITIONS = re.compile(
    r"(?m)^\s*[0-9a-f]+:\s"  # of an instruction
    r"|\b[0-9a-f]+ <[^>]*>"  # of a jump's target, which the relocation names if it lies outside
    r"|(?<=\.LC)\d+|(?<=\.L)\d+"
    r"|(?<=\s)\.(?:text|bss|data|rodata|tbss|gcc_except_table)\S*"
    r"|^Disassembly.*|^.*\b(?:nop\w*|xchg\s+%ax,%ax)\b.*"
)
# The compilers number these within a file.
_NUMBERED = re.compile(r"\.(?:constprop|isra|part|cold|localalias)\b[.\d]*|_[0-9a-f]{8}(?=_|\b)")


def functions(file):
    text = run("objdump", "-dr", "--no-show-raw-insn", file).stdout
    if file.name.endswith(".cu.o"):
        text += run("cuobjdump", "-sass", file).stdout
    pieces = _FUNCTION.split(text)
    found = {}
    for host, device, body in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        name = _NUMBERED.sub("", host or f"kernel {device}")
        found.setdefault(name, []).append(_NUMBERED.sub("", _POSITIONS.sub("", body)).split())
    return {name: sorted(bodies) for name, bodies in found.items()}
