// What binds a Python module: our own few lines, or pybind11 where a file needs that.
#pragma once

#ifdef OPFORGE_ATEN_PYBIND11
#include <opforge/aten/casters.h>
#else
#include <opforge/aten/module.h>
#endif

namespace py = pybind11;
