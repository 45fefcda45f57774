find_package(GTest QUIET)
if(NOT GTest_FOUND)
  message(STATUS "No GoogleTest: the runtime's unit tests are left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(runtime_tests ${sources})
target_link_libraries(runtime_tests PRIVATE tw_runtime_core GTest::gtest_main)
# The time is spent in the library under test, so these files need no optimising.
target_compile_options(runtime_tests PRIVATE -O0)
add_test(NAME runtime_tests COMMAND runtime_tests --gtest_brief=1)
set_tests_properties(runtime_tests PROPERTIES TIMEOUT 300)
