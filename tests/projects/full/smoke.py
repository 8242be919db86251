import ctypes
from pathlib import Path

import full

bits = ctypes.CDLL(str(Path(full.__file__).with_name("_C.so"))).vector_bits()
assert bits >= 128
print(f"{bits}-bit vectors")
