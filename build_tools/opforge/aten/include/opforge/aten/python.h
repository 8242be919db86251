// What binds a Python module: our own few lines, or pybind11 where a file needs that.
#pragma once

#ifdef OPFORGE_ATEN_PYBIND11
#include <opforge/aten/casters.h>
#else
#include <opforge/aten/module.h>
#endif

namespace py = pybind11;

namespace torch {

// Warnings become Python's, and are no longer printed.
template <class Result, class... Arguments>
auto wrap_pybind_function(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) -> Result {
    const opforge::aten::WarningsForPython warnings;
    return function(std::forward<Arguments>(arguments)...);
  };
}

}  // namespace torch
