# The CMake side of ROCm. The generated CMakeLists.txt includes it when hipcc is in use.
include(TorchStub)

function(_opforge_use_rocm target)
  _opforge_system_includes(${target} "${OPFORGE_HIP_HEADERS}")
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  # AMD's Python packages have it only under its versioned name.
  file(GLOB runtimes "${OPFORGE_HIP_LIBRARIES}/libamdhip64.so*")
  list(GET runtimes 0 runtime)
  target_link_libraries(${target} PRIVATE "${runtime}")
endfunction()

function(_opforge_link_torch_rocm_stub target)
  _opforge_link_torch_stub(${target} hip)
endfunction()
