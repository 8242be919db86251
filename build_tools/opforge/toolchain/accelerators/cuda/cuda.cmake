# The CMake side of CUDA. The generated CMakeLists.txt includes it when nvcc is in use.
include(TorchStub)

# The .clangd of `opforge init` names these. Clang's CUDA support includes a header of cuRAND, which
# a small toolkit lacks.
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/for-clangd/include/curand_mtgp32_kernel.h" CONTENT "")
file(CREATE_LINK "${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}" "${CMAKE_BINARY_DIR}/for-clangd/toolkit"
  SYMBOLIC)

function(_opforge_use_cuda target)
  _opforge_system_includes(${target} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,libcudart_static.a)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF LINKER_LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  find_library(OPFORGE_CUDART cudart_static REQUIRED NO_DEFAULT_PATH
    PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ENV LIBRARY_PATH)
  target_link_libraries(${target} PRIVATE "${OPFORGE_CUDART}" -ldl -lrt -pthread)
endfunction()

function(_opforge_link_cuda_device_code target)
  set_target_properties(${target} PROPERTIES CUDA_RESOLVE_DEVICE_SYMBOLS ON)
  target_link_libraries(${target} PRIVATE -lcudadevrt)
endfunction()

function(_opforge_link_torch_cuda_stub target)
  _opforge_link_torch_stub(${target} cuda)
endfunction()

# Stands in for the driver's libcuda.so.1 at link time, so that a machine without one can build.
function(_opforge_link_cuda_driver_stub target)
  if(NOT TARGET opforge-cuda-driver)
    set(names cuProfilerStart cuProfilerStop)
    foreach(folder IN LISTS CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
      file(GLOB headers "${folder}/cuda.h" "${folder}/cudaGL.h" "${folder}/cudaEGL.h")
      foreach(header IN LISTS headers)
        file(READ "${header}" text)
        string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]*" found "${text}")
        list(APPEND names ${found})
      endforeach()
    endforeach()
    # Macros add these suffixes when each thread has a default stream of its own.
    list(TRANSFORM names REPLACE ".+" "\\0 \\0_ptds \\0_ptsz")
    string(REPLACE " " ";" names "${names}")
    list(REMOVE_DUPLICATES names)
    list(TRANSFORM names APPEND "() __attribute__((alias(\"stub\")))")
    list(JOIN names ",\n" source)
    file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/runtime/cuda_driver_stub.cpp"
      CONTENT "extern \"C\" {\nvoid stub() {}\nvoid ${source};\n}\n")
    add_library(opforge-cuda-driver SHARED "${CMAKE_BINARY_DIR}/runtime/cuda_driver_stub.cpp")
    set_target_properties(opforge-cuda-driver PROPERTIES
      OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/stub/driver")
  endif()
  add_dependencies(${target} opforge-cuda-driver)
  target_link_libraries(${target} PRIVATE -Wl,-Lstub/driver)
endfunction()
