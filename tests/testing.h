#pragma once

#include <brim/brim.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

namespace brim::testing {

/// Same shape, dtype and elements; NaN equals NaN.
::testing::AssertionResult same(const Tensor& actual, const Tensor& expected);

/// Same shape, and |actual - expected| <= tolerance * (1 + |expected|) everywhere. The dtypes may differ.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance);

/// `action` throws a brim::Error whose message holds `message`.
::testing::AssertionResult fails_with(const std::string& message, const std::function<void()>& action);

/// A fresh folder that is removed with everything in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  /// What it holds, hidden files too, sorted.
  std::vector<std::string> names() const;
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

/// Stands in for a full disk: while it lives, this process and its children cannot write a file past `bytes`.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(uint64_t bytes);
  ~FileSizeLimit();
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;

 private:
  uint64_t previous_bytes_;
  void (*previous_handler_)(int);
};

/// The path of a file in tests/data/.
std::string data_file(const std::string& name);
std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);

}  // namespace brim::testing
