# Comes before the project's own CMakeLists.txt.
#
# opforge's targets belong to the top directory, so CMake would give them nothing that the project
# sets for its own directory. Afterwards, _opforge_hand_over() passes those settings on.

_opforge_follow_custom_commands()

set(_opforge_own "${CMAKE_BINARY_DIR}/project")
set(_opforge_lists COMPILE_DEFINITIONS COMPILE_OPTIONS OPFORGE_OTHER_DEFINITIONS INCLUDE_DIRECTORIES
  LINK_OPTIONS LINK_DIRECTORIES)
string(TOUPPER "${CMAKE_BUILD_TYPE}" _opforge_type)
set(_opforge_flags CMAKE_C_FLAGS CMAKE_CXX_FLAGS CMAKE_CUDA_FLAGS CMAKE_HIP_FLAGS)
list(TRANSFORM _opforge_flags REPLACE ".+" "\\0;\\0_${_opforge_type}")

# CMake lets no code read back an option that is no macro.
function(add_definitions)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "")
  _add_definitions(${arg_UNPARSED_ARGUMENTS})
  list(FILTER arg_UNPARSED_ARGUMENTS EXCLUDE REGEX "^-D[A-Za-z_][A-Za-z0-9_]*(=|$)")
  list(TRANSFORM arg_UNPARSED_ARGUMENTS PREPEND "SHELL:")
  set_property(DIRECTORY APPEND PROPERTY OPFORGE_OTHER_DEFINITIONS ${arg_UNPARSED_ARGUMENTS})
endfunction()

# At once, because only this directory knows the targets that it has imported.
function(link_libraries)
  _link_libraries(${ARGV})
  get_property(binaries GLOBAL PROPERTY OPFORGE_BINARIES)
  list(REMOVE_ITEM binaries ${ARGV} "")
  if(CMAKE_CURRENT_BINARY_DIR STREQUAL _opforge_own)
    foreach(target IN LISTS binaries)
      target_link_libraries(${target} PRIVATE ${ARGV})
    endforeach()
  endif()
endfunction()

function(_opforge_hand_over)
  foreach(name IN LISTS _opforge_flags)
    get_directory_property(${name} DIRECTORY "${_opforge_own}" DEFINITION ${name})
    set(${name} "${${name}}" PARENT_SCOPE)
  endforeach()
  foreach(name IN LISTS _opforge_lists)
    get_property(${name} DIRECTORY "${_opforge_own}" PROPERTY ${name})
    get_property(inherited DIRECTORY PROPERTY ${name})
    list(REMOVE_ITEM ${name} ${inherited} "")
  endforeach()
  # CMake gives a link these flags too, where they change the arithmetic of the whole process.
  set(options)
  set(fast_math "-ffast-math|-funsafe-math-optimizations|-Ofast")
  foreach(name CMAKE_CXX_FLAGS CMAKE_CXX_FLAGS_${_opforge_type})
    string(REGEX MATCHALL "${fast_math}" found "${${name}}")
    list(APPEND options "$<$<COMPILE_LANGUAGE:CXX>:${found}>")
    string(REGEX REPLACE "${fast_math}" "" flags "${${name}}")
    set(${name} "${flags}" PARENT_SCOPE)
  endforeach()
  list(APPEND options ${OPFORGE_OTHER_DEFINITIONS} ${COMPILE_OPTIONS})
  # torch's headers need at least the standard that opforge has chosen.
  list(TRANSFORM options REPLACE "--?std=(c|gnu)\\+\\+(98|03|0x|11|1y|14|1z|17)" "")
  get_property(binaries GLOBAL PROPERTY OPFORGE_BINARIES)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT target MATCHES "^opforge-")
      _opforge_hand_over_defaults(${target})
      _opforge_hand_over_source_properties(${target})
    elseif(NOT type STREQUAL "UTILITY")
      target_compile_options(${target} PRIVATE -w -fvisibility=default)  # such as a stub
    endif()
    if(target IN_LIST binaries)  # its groups and instruction sets take these from it
      target_compile_options(${target} BEFORE PRIVATE ${options})
      target_compile_definitions(${target} PRIVATE ${COMPILE_DEFINITIONS})
      target_include_directories(${target} BEFORE PRIVATE ${INCLUDE_DIRECTORIES})
      target_link_options(${target} BEFORE PRIVATE ${LINK_OPTIONS})
      target_link_directories(${target} PRIVATE ${LINK_DIRECTORIES})
      string(REGEX REPLACE "CUTABLE|_LIBRARY" "" kind ${type})  # EXE or SHARED
      foreach(name CMAKE_${kind}_LINKER_FLAGS CMAKE_${kind}_LINKER_FLAGS_${_opforge_type})
        get_directory_property(flags DIRECTORY "${_opforge_own}" DEFINITION ${name})
        if(NOT flags STREQUAL "${${name}}")
          set_property(TARGET ${target} APPEND_STRING PROPERTY LINK_FLAGS " ${flags}")
        endif()
      endforeach()
    endif()
  endforeach()
endfunction()

# The variables with which CMake fills the properties of a new target.
function(_opforge_hand_over_defaults target)
  foreach(name C_STANDARD CXX_STANDARD CUDA_STANDARD HIP_STANDARD C_EXTENSIONS CXX_EXTENSIONS
      C_VISIBILITY_PRESET CXX_VISIBILITY_PRESET CUDA_VISIBILITY_PRESET VISIBILITY_INLINES_HIDDEN
      CUDA_SEPARABLE_COMPILATION INTERPROCEDURAL_OPTIMIZATION)
    get_directory_property(theirs DIRECTORY "${_opforge_own}" DEFINITION CMAKE_${name})
    get_property(present TARGET ${target} PROPERTY ${name})
    set(ours "${CMAKE_${name}}")
    if("${present}" STREQUAL ours AND NOT (theirs STREQUAL "" OR theirs LESS ours OR theirs EQUAL 98))
      set_property(TARGET ${target} PROPERTY ${name} "${theirs}")
    endif()
  endforeach()
endfunction()

function(_opforge_hand_over_source_properties target)
  get_property(callers GLOBAL PROPERTY OPFORGE_CALLERS)
  list(PREPEND callers "${_opforge_own}")
  list(REMOVE_DUPLICATES callers)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  list(FILTER sources INCLUDE REGEX "^/")
  foreach(source IN LISTS sources)
    foreach(caller IN LISTS callers)
      foreach(name COMPILE_DEFINITIONS COMPILE_FLAGS COMPILE_OPTIONS INCLUDE_DIRECTORIES LANGUAGE
          HEADER_FILE_ONLY OBJECT_DEPENDS)
        get_property(value SOURCE "${source}" DIRECTORY "${caller}" PROPERTY ${name})
        if(value)
          set_property(SOURCE "${source}" PROPERTY ${name} "${value}")
        endif()
      endforeach()
    endforeach()
    # CMake would take a file of a language that is not enabled for a header.
    get_property(language SOURCE "${source}" PROPERTY LANGUAGE)
    get_property(is_header SOURCE "${source}" PROPERTY HEADER_FILE_ONLY)
    cmake_path(GET source EXTENSION LAST_ONLY suffix)
    if(suffix IN_LIST OPFORGE_NEVER_SKIPPED AND NOT (language OR is_header))
      message(FATAL_ERROR "${source} would be left out of ${target}, as its language is off. "
        "For GPU code, give the library a `when` or an `add-when` with that GPU's flag. "
        "For other code, call enable_language() and link the library with an OBJECT library.")
    endif()
  endforeach()
endfunction()

# At the end of a directory that has called opforge_target_sources(). Its options are for its own
# targets, since they might be wrong for the rest of a library.
function(_opforge_refuse_unused_options)
  get_directory_property(users BUILDSYSTEM_TARGETS)
  foreach(name IN LISTS _opforge_lists _opforge_flags)
    set(how)
    if(name IN_LIST _opforge_flags)
      set(how DEFINITION)
    endif()
    get_directory_property(here ${how} ${name})
    get_directory_property(above DIRECTORY "${_opforge_own}" ${how} ${name})
    if(NOT users AND NOT here STREQUAL above)
      message(FATAL_ERROR "The options that ${CMAKE_CURRENT_SOURCE_DIR}/CMakeLists.txt sets for its "
        "directory reach no target. Set them with target_compile_options(), "
        "target_compile_definitions() or set_source_files_properties().")
    endif()
  endforeach()
endfunction()
