#include <Python.h>

#define JOINED(left, right) left##right
#define INIT_OF(name) JOINED(PyInit_, name)

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "module", "compiled", -1};

PyMODINIT_FUNC INIT_OF(TORCH_EXTENSION_NAME)(void) { return PyModule_Create(&module); }
