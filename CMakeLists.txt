cmake_minimum_required(VERSION 3.25)
include(cmake/Version.cmake)
project(tilewright VERSION ${TILEWRIGHT_VERSION} LANGUAGES CXX)

option(TILEWRIGHT_TESTS "Build the unit tests" OFF)
option(TILEWRIGHT_BENCH "Build the runtime's benchmarks and examples" OFF)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
enable_testing()

add_subdirectory(src)
add_subdirectory(cli)
if(TILEWRIGHT_TESTS)
  add_subdirectory(tests)
endif()
