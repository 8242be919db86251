// Python's own API and a light header of torch: <torch/extension.h> would take half a minute.
#include <Python.h>
#include <base.h>
#include <c10/core/GradMode.h>
#include <c10/macros/Macros.h>
#include <omp.h>

static PyObject* answer(PyObject*, PyObject*) {
  return PyLong_FromLong(c10::GradMode::is_enabled() ? kBase + OFFSET : 0);
}

static PyObject* threads(PyObject*, PyObject*) { return PyLong_FromLong(omp_get_max_threads()); }

static PyMethodDef methods[] = {
    {"answer", answer, METH_NOARGS, nullptr}, {"threads", threads, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "module", nullptr, -1, methods};

PyMODINIT_FUNC C10_CONCATENATE(PyInit_, TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
