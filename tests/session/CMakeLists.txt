# These link the shared library, as a user's program does.
add_executable(session_tests generator_test.cpp session_test.cpp)
target_link_libraries(session_tests
  PRIVATE tilewright::session OpenMP::OpenMP_CXX GTest::gmock GTest::gtest_main)
target_compile_definitions(session_tests
  PRIVATE TILEWRIGHT_TEST_FILES="${PROJECT_SOURCE_DIR}/tests/data")
target_compile_options(session_tests PRIVATE -O0)
add_test(NAME session_tests COMMAND session_tests --gtest_brief=1)
set_tests_properties(session_tests PROPERTIES TIMEOUT 300)
