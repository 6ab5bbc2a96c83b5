#pragma once

#include <initializer_list>
#include <random>

namespace brim::testing {

/// The seeded choices of a property test.
class Chooser {
 public:
  explicit Chooser(unsigned seed) : random_(seed) {}

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 protected:
  std::mt19937 random_;
};

}  // namespace brim::testing
