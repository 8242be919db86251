"""Stands in for GCC: checks each source with its front end, and makes empty objects and libraries.

Usage: front_end_compiler.py REAL_COMPILER ARGUMENT...
"""

import os
import subprocess
import sys

real, *words = sys.argv[1:]
output = words[words.index("-o") + 1] if "-o" in words[:-1] else ""
if not ({"-c", "-shared"} & set(words) and output) or "CMakeFiles/" in f"{os.getcwd()}/":
    os.execv(real, [real, *words])
empty = [real, "-x", "c", os.devnull, "-o", output]
if "-shared" in words:  # a wheel's modules must have their init functions
    init = f"-Wl,--defsym=PyInit_{os.path.basename(output).partition('.')[0]}=0"
    sys.exit(subprocess.call([*empty, "-shared", init]))
sys.exit(subprocess.call([real, *words, "-fsyntax-only"]) or subprocess.call([*empty, "-c"]))
