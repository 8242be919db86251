"""Stands in for a compiler: checks each source with its front end, and makes no code.

Usage: front_end_compiler.py REAL_COMPILER ARGUMENT...
"""

import os
import re
import subprocess
import sys

real, *words = sys.argv[1:]
output = words[words.index("-o") + 1] if "-o" in words[:-1] else ""
if not ({"-c", "-shared"} & set(words) and output) or "CMakeFiles/" in f"{os.getcwd()}/":
    os.execv(real, [real, *words])
if os.path.basename(real) == "nvcc":  # its host compiler is this script too
    text, others = "\0".join(words), r"--?gen(code|erate-code)[=\0][^\0]*\0?"
    kept = filter(None, re.sub(others, "", text).split("\0"))
    os.execv(real, [real, *kept, "-arch=sm_80", "--fdevice-syntax-only"])
empty = [real, "-x", "c", os.devnull, "-o", output]
if "-shared" in words:  # a wheel's modules must have their init functions
    init = f"-Wl,--defsym=PyInit_{os.path.basename(output).partition('.')[0]}=0"
    sys.exit(subprocess.call([*empty, "-shared", init]))
sys.exit(subprocess.call([real, *words, "-fsyntax-only"]) or subprocess.call([*empty, "-c"]))
