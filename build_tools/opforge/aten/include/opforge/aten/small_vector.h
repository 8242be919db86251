// A vector under the names that torch gives to its own.
#pragma once

#include <opforge/aten/error.h>

namespace c10 {

template <class T, class = void>
struct OPFORGE_APART SmallVectorTemplateCommon : std::vector<T> {
  using std::vector<T>::vector;

  // Two iterators, or a count and an item.
  template <class First, class Second>
  void append(First first, Second second) {
    this->insert(this->end(), first, second);
  }
  void append(std::initializer_list<T> items) { this->insert(this->end(), items); }
  void append(const SmallVectorTemplateCommon& items) { append(items.begin(), items.end()); }
  [[nodiscard]] T pop_back_val() {
    T last = std::move(this->back());
    return this->pop_back(), last;
  }
};

template <class T>
using SmallVectorImpl = SmallVectorTemplateCommon<T>;

template <class T, unsigned kInPlace = 0>
struct OPFORGE_APART SmallVector : SmallVectorTemplateCommon<T> {
  using SmallVectorTemplateCommon<T>::SmallVectorTemplateCommon;

  template <class Items, class = decltype(std::declval<Items>().begin())>
  explicit SmallVector(const Items& items) : SmallVector(items.begin(), items.end()) {}
};

using DimVector = SmallVector<int64_t, 5>;

}  // namespace c10
