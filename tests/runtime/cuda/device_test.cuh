#pragma once

#include <tilewright/runtime_error.h>

#include <functional>
#include <stdexcept>
#include <string>

/// A harness for the tests that need a GPU, since such machines often lack GoogleTest.
namespace tw::cuda::test {

bool add_test(const char* name, void (*body)());

/// Whether to leave out what a sanitizer would slow down too much, or would time out.
bool under_sanitizer();

#define DEVICE_TEST(name)                             \
  void name();                                        \
  const bool name##_is_added = add_test(#name, name); \
  void name()

#define REQUIRE(condition)                                                             \
  if (!(condition)) {                                                                  \
    throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition); \
  }

inline void require_error(const std::string& wanted, const std::function<void()>& action) {
  try {
    action();
  } catch (const RuntimeError& error) {
    if (std::string(error.what()).find(wanted) != std::string::npos) return;
    throw std::logic_error("wanted '" + wanted + "' in the error: " + error.what());
  }
  throw std::logic_error("wanted the error '" + wanted + "', and got none");
}

}  // namespace tw::cuda::test
