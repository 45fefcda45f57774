# Installs the runtime, and builds and runs a program against it as a user would.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME runtime_package COMMAND ${CMAKE_COMMAND}
    -DBUILD=${RUNTIME_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/package
    -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
  set_tests_properties(runtime_package PROPERTIES TIMEOUT 300)
endif()

find_package(GTest QUIET)
if(NOT GTest_FOUND)
  message(STATUS "No GoogleTest: the runtime's unit tests are left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(runtime_tests ${sources})
target_link_libraries(runtime_tests PRIVATE tilewright::runtime GTest::gmock GTest::gtest_main)
# The time is spent in the library under test, so these files need no optimising.
target_compile_options(runtime_tests PRIVATE -O0)
add_test(NAME runtime_tests COMMAND runtime_tests --gtest_brief=1)
set_tests_properties(runtime_tests PROPERTIES TIMEOUT 300)
