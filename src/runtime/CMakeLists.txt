# The task runtime. It is part of the whole project, and also builds alone, with its tests and
# benchmarks, from a compiler and CMake:
#
#   cmake -S src/runtime -B build/runtime && cmake --build build/runtime
cmake_minimum_required(VERSION 3.22)
get_filename_component(TILEWRIGHT_ROOT ${CMAKE_CURRENT_SOURCE_DIR}/../.. ABSOLUTE)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(${TILEWRIGHT_ROOT}/cmake/Version.cmake)
  project(tilewright VERSION ${TILEWRIGHT_VERSION} LANGUAGES CXX)
  option(TILEWRIGHT_TESTS "Build the unit tests" ON)
  option(TILEWRIGHT_BENCH "Build the benchmarks and examples" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  include(${TILEWRIGHT_ROOT}/cmake/Settings.cmake)
  enable_testing()
endif()

include(CMakePackageConfigHelpers)
find_package(Threads REQUIRED)

# Makes the layer src/FOLDER public as tilewright::NAME.
function(tilewright_export_runtime folder name)
  string(REPLACE "/" "_" target "tw_${folder}")
  add_library(tilewright::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME tilewright_${name} POSITION_INDEPENDENT_CODE ON)
  install(TARGETS ${target} EXPORT tilewright)
endfunction()

tilewright_layer(os)
tilewright_export_runtime(os os)

tilewright_layer(runtime/core USES os)
tilewright_export_runtime(runtime/core runtime_core)
target_include_directories(tw_runtime_core PUBLIC
  $<BUILD_INTERFACE:${TILEWRIGHT_ROOT}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tw_runtime_core INTERFACE cxx_std_20)

tilewright_layer(runtime/cpu USES runtime/core LIBRARIES Threads::Threads)
tilewright_export_runtime(runtime/cpu runtime)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt)
  add_subdirectory(cuda)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
write_basic_package_version_file(tilewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${TILEWRIGHT_ROOT}/include/tilewright TYPE INCLUDE)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewrightTargets.cmake
  DESTINATION ${package_folder})
install(FILES ${TILEWRIGHT_ROOT}/cmake/tilewrightConfig.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/tilewrightConfigVersion.cmake DESTINATION ${package_folder})

if(TILEWRIGHT_TESTS)
  set(RUNTIME_BINARY_DIR ${CMAKE_CURRENT_BINARY_DIR})
  add_subdirectory(${TILEWRIGHT_ROOT}/tests/runtime ${PROJECT_BINARY_DIR}/tests/runtime)
endif()
# `tilewright fill` runs this example's tasks.
if(TILEWRIGHT_BENCH OR NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_subdirectory(${TILEWRIGHT_ROOT}/examples/paged_attention
    ${PROJECT_BINARY_DIR}/examples/paged_attention)
endif()
if(TILEWRIGHT_BENCH)
  add_subdirectory(${TILEWRIGHT_ROOT}/bench/runtime ${PROJECT_BINARY_DIR}/bench/runtime
    EXCLUDE_FROM_ALL)
endif()
