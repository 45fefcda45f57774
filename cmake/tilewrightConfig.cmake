# What find_package(tilewright) loads.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilewrightTargets.cmake)
# The runtime may be installed alone.
include(${CMAKE_CURRENT_LIST_DIR}/tilewrightSessionTargets.cmake OPTIONAL)
include(${CMAKE_CURRENT_LIST_DIR}/tilewrightCuda.cmake OPTIONAL)

foreach(tilewright_component IN LISTS tilewright_FIND_COMPONENTS)
  if(TARGET tilewright::${tilewright_component})
    set(tilewright_${tilewright_component}_FOUND TRUE)
  elseif(tilewright_FIND_REQUIRED_${tilewright_component})
    set(tilewright_FOUND FALSE)
    set(tilewright_NOT_FOUND_MESSAGE
      "This installation of tilewright has no component '${tilewright_component}'.")
  endif()
endforeach()
