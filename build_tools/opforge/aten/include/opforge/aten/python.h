// What binds a Python module: our own few lines, or pybind11 where a file needs that.
#pragma once

#ifdef OPFORGE_ATEN_PYBIND11
#include <opforge/aten/casters.h>
#else
#include <opforge/aten/module.h>
#endif

namespace py = pybind11;

namespace torch {

// Warnings become Python's, and each exception of the standard library a RuntimeError.
template <class Result, class... Arguments>
auto wrap_pybind_function(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) -> Result {
    const opforge::aten::WarningsForPython warnings;
    try {
      return function(std::forward<Arguments>(arguments)...);
    } catch (const c10::Error&) {
      throw;
    } catch (const pybind11::builtin_exception&) {
      throw;
#ifdef OPFORGE_ATEN_PYBIND11
    } catch (const pybind11::error_already_set&) {
      throw;
#endif
    } catch (const std::exception& error) {
      throw c10::Error(error.what());
    }
  };
}

}  // namespace torch
