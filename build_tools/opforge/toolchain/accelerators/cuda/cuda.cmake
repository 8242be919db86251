# The CMake side of CUDA. The generated CMakeLists.txt includes it when nvcc is in use.

function(_opforge_use_cuda target)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,libcudart_static.a)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF LINKER_LANGUAGE CXX)
  find_library(OPFORGE_CUDART cudart_static REQUIRED NO_DEFAULT_PATH
    PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ENV LIBRARY_PATH)
  set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(${target} PRIVATE "${OPFORGE_CUDART}" -ldl -lrt -pthread)
endfunction()

# Stands in for libtorch_cuda.so at link time, so that a CPU-only torch can build a CUDA library.
# It has that soname and the C functions of torch's headers, and never leaves the build folder.
function(_opforge_link_torch_cuda_stub target)
  if(NOT TARGET opforge-torch-cuda)
    set(names)
    foreach(header inductor/aoti_torch/c/shim.h inductor/aoti_torch/generated/c_shim_cuda.h
                   stable/c/shim.h)
      set(path "${OPFORGE_TORCH_DIR}/include/torch/csrc/${header}")
      if(EXISTS "${path}")
        file(READ "${path}" text)
        string(REGEX MATCHALL "(aoti_)?torch_[a-z0-9_]*cuda[A-Za-z0-9_]*\\(" found "${text}")
        list(APPEND names ${found})
      endif()
    endforeach()
    list(REMOVE_DUPLICATES names)
    list(TRANSFORM names REPLACE "(.+)" "extern \"C\" void \\1) {}\n")
    list(JOIN names "" source)
    file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/runtime/torch_cuda_stub.cpp" CONTENT "${source}")
    add_library(opforge-torch-cuda SHARED "${CMAKE_BINARY_DIR}/runtime/torch_cuda_stub.cpp")
    set_target_properties(opforge-torch-cuda PROPERTIES
      OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/stub")
  endif()
  add_dependencies(${target} opforge-torch-cuda)
  # By flag and not by target, so that CMake adds no RPATH to the stand-in's folder.
  target_link_libraries(${target} PRIVATE
    -ltorch_cpu "-Wl,--push-state,--as-needed,stub/libtorch_cuda.so,--pop-state")
endfunction()
