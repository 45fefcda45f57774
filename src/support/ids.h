#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace tw {

template <class Id>
constexpr std::size_t index_of(Id id) {
  return static_cast<std::size_t>(id);
}

/// A table that only its own kind of id can index.
template <class Id, class T>
class IdVector {
 public:
  IdVector() = default;
  explicit IdVector(std::size_t size, const T& fill = T()) : items_(size, fill) {}

  Id add(T item) {
    items_.push_back(std::move(item));
    return static_cast<Id>(items_.size() - 1);
  }
  decltype(auto) operator[](Id id) { return items_[index_of(id)]; }
  decltype(auto) operator[](Id id) const { return items_[index_of(id)]; }
  bool contains(Id id) const { return index_of(id) < items_.size(); }
  std::size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  std::vector<Id> ids() const {
    std::vector<Id> all(items_.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Id>(i);
    return all;
  }

 private:
  std::vector<T> items_;
};

}  // namespace tw
