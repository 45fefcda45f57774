find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
# The runtime builds its own tests, so that they also run without the rest.
list(FILTER sources EXCLUDE REGEX "/tests/runtime/")
list(FILTER sources EXCLUDE REGEX "/tests/session/")
add_subdirectory(session)
if(TARGET gpu_emulator AND TARGET tw_targets_cuda_run)
  add_subdirectory(targets/cuda/emulator)
endif()
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(unit_tests PRIVATE tw_generate hwy::hwy GTest::gmock GTest::gtest_main)
# The time is spent in the libraries under test, so these files need no optimising.
target_compile_options(unit_tests PRIVATE -O0)
add_test(NAME unit_tests COMMAND unit_tests --gtest_brief=1)
set_tests_properties(unit_tests PROPERTIES TIMEOUT 600)
