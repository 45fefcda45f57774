# Each contender is compiled apart, so that none affects how another is optimised.
set(CMAKE_UNITY_BUILD OFF)

add_library(bench_support STATIC workload.cpp measure.cpp)
target_link_libraries(bench_support PUBLIC Threads::Threads)

add_executable(bench_dispatch dispatch.cpp with_tilewright.cpp)
target_link_libraries(bench_dispatch PRIVATE bench_support tilewright::runtime)

# Adds a peer to the comparison if its package is found.
function(add_peer package source target)
  find_package(${package} QUIET)
  if(NOT TARGET ${target})
    message(STATUS "No ${package}: bench_dispatch leaves it out")
    return()
  endif()
  string(TOUPPER ${package} name)
  target_sources(bench_dispatch PRIVATE ${source})
  target_link_libraries(bench_dispatch PRIVATE ${target})
  set_property(SOURCE dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS WITH_${name})
endfunction()
add_peer(OpenMP with_openmp.cpp OpenMP::OpenMP_CXX)
add_peer(TBB with_tbb.cpp TBB::tbb)
add_peer(Taskflow with_taskflow.cpp Taskflow::Taskflow)

if(TARGET paged_attention_parts)
  # These two need none of the libraries that the rest of their folders do.
  add_executable(bench_fill fill.cpp ${TILEWRIGHT_ROOT}/cli/fill_timing.cpp
    ${TILEWRIGHT_ROOT}/src/report/swimlane_summary.cpp)
  target_include_directories(bench_fill PRIVATE ${TILEWRIGHT_ROOT}/src ${TILEWRIGHT_ROOT}/cli)
  target_link_libraries(bench_fill PRIVATE bench_support paged_attention_parts)
endif()
