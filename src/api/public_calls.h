#pragma once

#include <tilewright/runtime_error.h>
#include <tilewright/session.h>

#include "driver/core/resident.h"
#include "support/tensor.h"

/// What Session and Generator share at the edge of the library.
namespace tw::api {

template <class Work>
void as_callers_work(const Work& work) {
  try {
    work();
  } catch (...) {
    throw driver::Stop{std::current_exception()};
  }
}

/// The task runtime has its own type of refusal, which the caller need not know.
template <class Work>
decltype(auto) with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const driver::Stop& stop) {
    std::rethrow_exception(stop.reason);
  } catch (const RuntimeError& error) {
    throw Error(error.what());
  }
}

inline driver::Poll poll_for(const std::function<bool()>& should_stop) {
  if (!should_stop) return {};
  return [&should_stop] {
    as_callers_work([&] {
      if (should_stop()) throw Cancelled("the run was cancelled");
    });
  };
}

inline OutputArray to_array(const std::string& name, const Tensor& tensor) {
  auto owner = std::make_shared<Tensor>(tensor);
  const std::span<std::byte> bytes = owner->mutable_span<std::byte>();
  return {name,
          tensor.dtype(),
          {tensor.shape().begin(), tensor.shape().end()},
          bytes,
          std::move(owner)};
}

}  // namespace tw::api
