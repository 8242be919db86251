// A vector under the names that torch gives to its own.
#pragma once

#include <opforge/aten/error.h>

namespace c10 {

template <class T, class = void>
struct OPFORGE_APART SmallVectorTemplateCommon : std::vector<T> {
  using std::vector<T>::vector;

  template <class Iterator>
  void append(Iterator first, Iterator last) {
    this->insert(this->end(), first, last);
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
