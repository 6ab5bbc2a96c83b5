#include "testing.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace brim::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

// Compared on the host, so that a fault in Brim's own comparisons cannot pass a test.
bool near(double actual, double expected, double margin) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(actual - expected) <= margin);
}

uint64_t exchange_file_size_limit(uint64_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const uint64_t previous = std::exchange(limit.rlim_cur, bytes);
  EXPECT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  return previous;
}

}  // namespace

AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return AssertionFailure() << "shape " << actual.shape() << ", expected " << expected.shape();
  }
  const auto got = actual.to_vector<std::complex<double>>();
  const auto wanted = expected.to_vector<std::complex<double>>();
  for (size_t i = 0; i < got.size(); ++i) {
    const double margin = tolerance * (1 + std::abs(wanted[i]));
    if (!near(got[i].real(), wanted[i].real(), margin) || !near(got[i].imag(), wanted[i].imag(), margin)) {
      return AssertionFailure() << "element " << i << " is " << got[i] << ", expected " << wanted[i] << "\n"
                                << actual << "\nexpected\n"
                                << expected;
    }
  }
  return AssertionSuccess();
}

AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype()) {
    return AssertionFailure() << "dtype " << actual.dtype() << ", expected " << expected.dtype();
  }
  if (is_integer(actual.dtype()) && actual.to_vector<int64_t>() != expected.to_vector<int64_t>()) {
    return AssertionFailure() << actual << "\nexpected\n" << expected;
  }
  return close(actual, expected, 0);
}

AssertionResult fails_with(const std::string& message, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(message) != std::string::npos) return AssertionSuccess();
    return AssertionFailure() << "the message is: " << error.what() << "\nexpected in it: " << message;
  }
  return AssertionFailure() << "nothing was thrown; expected: " << message;
}

TemporaryFolder::TemporaryFolder() : path_(::testing::TempDir() + "brim-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw FileError("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

FileSizeLimit::FileSizeLimit(uint64_t bytes)
    : previous_bytes_(exchange_file_size_limit(bytes)), previous_handler_(std::signal(SIGXFSZ, SIG_IGN)) {}

FileSizeLimit::~FileSizeLimit() {
  exchange_file_size_limit(previous_bytes_);
  std::signal(SIGXFSZ, previous_handler_);
}

std::string data_file(const std::string& name) { return BRIM_TEST_DATA "/" + name; }

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }

}  // namespace brim::testing
