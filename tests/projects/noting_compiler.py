"""Stands in for a compiler: notes each compile and link of a project, and does neither.

Usage: noting_compiler.py REAL_COMPILER ARGUMENT... $NOTES is a folder with empty.o.
"""

import json
import os
import shutil
import subprocess
import sys

real, *words = sys.argv[1:]
output = words[words.index("-o") + 1] if "-o" in words[:-1] else ""
is_a_trial = "CMakeFiles/" in os.getcwd() + "/" or "cmTC_" in output or output == os.devnull
if is_a_trial or not ({"-c", "-shared"} & set(words) and output):
    os.execv(real, [real, *words])
notes = os.environ["NOTES"]
with open(f"{notes}/commands", "a") as log:
    log.write(json.dumps([os.path.basename(real), *words]) + "\n")
if "-shared" in words:  # a wheel's modules must have their init functions
    init = f"-Wl,--defsym=PyInit_{os.path.basename(output).partition('.')[0]}=0"
    subprocess.check_call([real, "-shared", f"{notes}/empty.o", init, "-o", output])
else:
    shutil.copy(f"{notes}/empty.o", output)
for option in {"-MF", "--dependency-output"} & set(words):
    with open(words[words.index(option) + 1], "w") as depfile:
        sources = (word for word in words if word.endswith((".c", ".cc", ".cpp", ".cu")))
        depfile.write(f"{output}: {' '.join(sources)}\n")
