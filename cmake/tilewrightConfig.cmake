# What find_package(tilewright) loads.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilewrightTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tilewrightCuda.cmake OPTIONAL)
