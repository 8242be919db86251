# The CMake side of opforge.
#
# opforge generates the top-level CMakeLists.txt. It sets the OPFORGE_* variables and one variable
# per flag, and makes a target for each library and test in pyproject.toml. A project's own
# CMakeLists.txt runs after that and adds to those targets.
include_guard(GLOBAL)

if(NOT DEFINED OPFORGE_TORCH_DIR)
  message(FATAL_ERROR "This CMakeLists.txt is run by opforge: use `opforge rebuild`.")
endif()

# opforge has CMake trace its commands, and tracing turns on the policy warnings that are off by
# default. A project can still ask for one by setting its variable.
foreach(number RANGE 10000 19999)
  string(SUBSTRING ${number} 1 4 digits)
  if(NOT POLICY CMP${digits})
    break()
  endif()
  set(CMAKE_POLICY_WARNING_CMP${digits} OFF)
endforeach()
unset(digits)

add_custom_target(opforge-package)        # what a wheel needs; `all` adds the tests
add_custom_target(opforge-generated ALL)  # headers that must exist before anything compiles

include("${CMAKE_CURRENT_LIST_DIR}/generated.cmake")

add_library(opforge::torch INTERFACE IMPORTED)
target_include_directories(opforge::torch INTERFACE ${OPFORGE_ATEN_HEADERS}
  "${OPFORGE_TORCH_DIR}/include" "${OPFORGE_TORCH_DIR}/include/torch/csrc/api/include")
target_link_options(opforge::torch INTERFACE "-L${OPFORGE_TORCH_DIR}/lib")
target_link_libraries(opforge::torch INTERFACE ${OPFORGE_TORCH_LIBRARIES})

# opforge_target_sources(<target> [SOURCES <file>...] [ISA_SOURCES <file>...])
#
# ISA_SOURCES are compiled once per instruction set; see <opforge/isa.h>.
function(opforge_target_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ISA_SOURCES")
  if(NOT TARGET ${target})
    message(FATAL_ERROR "opforge builds no '${target}'. Declare it in pyproject.toml; "
      "if it has a `when`, put this call inside if(TARGET ${target}).")
  endif()
  target_sources(${target} PRIVATE ${arg_SOURCES})
  if(NOT CMAKE_CURRENT_BINARY_DIR STREQUAL CMAKE_BINARY_DIR)
    set_property(GLOBAL APPEND PROPERTY OPFORGE_CALLERS "${CMAKE_CURRENT_BINARY_DIR}")
    cmake_language(DEFER CALL _opforge_refuse_unused_options)
  endif()
  if(arg_ISA_SOURCES)
    foreach(level IN LISTS OPFORGE_ISA_LEVELS)
      if(NOT TARGET ${target}.${level})
        _opforge_add_isa_level(${target} ${level})
      endif()
      target_sources(${target}.${level} PRIVATE ${arg_ISA_SOURCES})
    endforeach()
  endif()
endfunction()

function(_opforge_add_isa_level target level)
  set(objects ${target}.${level})
  add_library(${objects} OBJECT)
  add_dependencies(${objects} opforge-generated)
  target_include_directories(${objects} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  # With or without torch, so that a test's copy of a kernel hits the library's in a cache.
  target_include_directories(${objects} SYSTEM PRIVATE
    $<TARGET_PROPERTY:opforge::torch,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(${objects} PRIVATE
    $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS> OPFORGE_ISA=${level})
  target_compile_options(${objects} PRIVATE
    $<TARGET_PROPERTY:${target},COMPILE_OPTIONS> ${OPFORGE_ISA_FLAGS_${level}})
  # Of an inline function's copies the linker keeps the first. Linking the levels last, and in
  # rising order, keeps wide instructions out of the code that a lower level runs.
  # Link-time optimization would not keep to that order.
  target_link_libraries(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  add_dependencies(${target} ${objects})
  if(NOT level STREQUAL "baseline")
    # With a section for each function, a wheel's check can tell which ones run at load.
    target_compile_options(${objects} PRIVATE -fno-lto -ffunction-sections -fdata-sections)
    target_link_options(${target} PRIVATE "-Wl,--version-script=runtime/hide_std.map")
  endif()
endfunction()

function(_opforge_compile_options target)
  target_compile_options(${target} PRIVATE ${ARGN})
  set_property(TARGET ${target} PROPERTY OPFORGE_OPTIONS ${ARGN})
endfunction()

# A group's OPTIONS replace those that opforge gave the target, but not those of the project's CMake.
function(_opforge_add_group target objects)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;INCLUDE_DIRS;OPTIONS")
  add_library(${objects} OBJECT ${arg_SOURCES})
  add_dependencies(${objects} opforge-generated)
  set(ours "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${target},OPFORGE_OPTIONS>>")
  target_compile_options(${objects} PRIVATE ${arg_OPTIONS}
    "$<LIST:REMOVE_ITEM,$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>,${ours}>")
  target_compile_definitions(${objects} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
  target_include_directories(${objects} PRIVATE
    ${arg_INCLUDE_DIRS} $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  target_include_directories(${objects} SYSTEM PRIVATE
    $<TARGET_PROPERTY:${target},OPFORGE_SYSTEM_INCLUDES>
    $<TARGET_PROPERTY:opforge::torch,INTERFACE_INCLUDE_DIRECTORIES>)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
endfunction()

function(_opforge_system_includes target)
  target_include_directories(${target} SYSTEM PRIVATE ${ARGN})
  set_property(TARGET ${target} APPEND PROPERTY OPFORGE_SYSTEM_INCLUDES ${ARGN})
endfunction()

function(_opforge_link_into target file)
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET file FILENAME name)
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME "${name}"
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/${folder}"
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/${folder}")
  add_dependencies(${target} opforge-generated)
  set_property(GLOBAL APPEND PROPERTY OPFORGE_BINARIES ${target})
  if(OPFORGE_LINKER_LISTS_INPUTS)
    target_link_options(${target} PRIVATE "$<HOST_LINK:-Wl$<COMMA>--dependency-file=${file}.d>")
  endif()
endfunction()

function(_opforge_add_library target file rpath)
  add_library(${target} SHARED runtime/library.cpp)
  _opforge_link_into(${target} "${file}")
  set_target_properties(${target} PROPERTIES
    NO_SONAME ON DEFINE_SYMBOL "" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${rpath}")
  target_link_libraries(${target} PRIVATE opforge::torch)
  add_dependencies(opforge-package ${target})
  set_property(GLOBAL APPEND PROPERTY OPFORGE_LIBRARIES ${target})
endfunction()

# CMake would take the file name, which two libraries in different packages may share.
function(_opforge_set_soname target soname folder)
  target_link_options(${target} PRIVATE "$<HOST_LINK:-Wl$<COMMA>-soname=${soname}>")
  set_property(GLOBAL PROPERTY OPFORGE_SONAME_FOLDER "${CMAKE_BINARY_DIR}/${folder}")
endfunction()

function(_opforge_add_test target file)
  add_executable(${target})
  _opforge_link_into(${target} "${file}")
  target_link_libraries(${target} PRIVATE -pthread)
endfunction()

function(_opforge_test_uses_torch target rpath)
  target_link_libraries(${target} PRIVATE opforge::torch)
  _opforge_also_search(${target} "${rpath}")
endfunction()

# The program names no symbol of the library, which only registers operators when it loads.
function(_opforge_test_loads target library file)
  add_dependencies(${target} ${library})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${CMAKE_BINARY_DIR}/${file}")
  target_link_libraries(${target} PRIVATE "-Wl,--push-state,--no-as-needed,${file},--pop-state")
  target_link_options(${target} PRIVATE -Wl,-rpath-link,stub/driver)  # for what it links
endfunction()

function(_opforge_register_test target name)
  if(TARGET ${target}.baseline)
    foreach(level IN LISTS OPFORGE_ISA_LEVELS)
      # Without its level, a test would fall back to a lower one and pass in this one's name.
      add_test(NAME ${name}.${level} COMMAND sh -c [[
        [ -z "$1" ] || grep -qw "$1" /proc/cpuinfo && exec "$0"
        echo "this processor has no $1" && exit 77]]
        $<TARGET_FILE:${target}> ${OPFORGE_ISA_FEATURE_${level}})
      set_tests_properties(${name}.${level} PROPERTIES
        SKIP_RETURN_CODE 77 ENVIRONMENT OPFORGE_ISA=${level})
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${target})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()
