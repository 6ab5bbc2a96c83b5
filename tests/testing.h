#pragma once

#include <brim/brim.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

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
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);

}  // namespace brim::testing
