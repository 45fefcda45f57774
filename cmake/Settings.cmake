# What the whole project and the runtime's own build have in common.
option(TILEWRIGHT_WERROR "Treat warnings as errors" OFF)

# Most of a small file's time goes to headers and their templates, so each target is one unit.
option(CMAKE_UNITY_BUILD "Compile the files of a target together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let two checkouts share the cache.
  get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/.. ABSOLUTE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${root} ${CCACHE})
endif()

set(warnings -Wall -Wextra -Wpedantic $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

# Or else position-independent code could not inline its own functions.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)

include(GNUInstallDirs)
include(${CMAKE_CURRENT_LIST_DIR}/Layers.cmake)
