#pragma once

#include <bitset>
#include <cstddef>
#include <map>
#include <vector>

namespace brim::detail::cuda {

/// Finds what each task of a list must wait for, from the memory that they touch. The others may run side by side.
class Hazards {
 public:
  // For the present task.
  void read(const std::byte* begin, const std::byte* end) { touch(begin, end, false); }
  void write(const std::byte* begin, const std::byte* end) { touch(begin, end, true); }

  /// Ends the present task. Gives the earlier ones that it comes after, less most of those that others imply.
  std::vector<int> finish_task();

 private:
  struct Users {
    int writer = -1;
    std::vector<int> readers;  // since then
  };
  /// Bit i stands for the task i places earlier.
  using Ancestors = std::bitset<512>;

  void touch(const std::byte* begin, const std::byte* end, bool writes);

  std::map<const std::byte*, Users> users_{{nullptr, {}}};  // from each address up to the next
  std::vector<Ancestors> ancestors_;                        // by task
  std::vector<int> met_;
};

}  // namespace brim::detail::cuda
