#pragma once

#include <type_traits>
#include <utility>
#include <variant>

namespace tw {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// For a case that several alternatives share. Unlike a catch-all, it leaves the compiler to name
/// each visitor that lacks a new alternative.
template <class T, class... Alternatives>
concept OneOf = (std::is_same_v<T, Alternatives> || ...);

/// Calls the case that takes the variant's current alternative.
template <class Variant, class... Cases>
decltype(auto) match(Variant&& variant, Cases... cases) {
  return std::visit(Overloaded<Cases...>{std::move(cases)...}, std::forward<Variant>(variant));
}

}  // namespace tw
