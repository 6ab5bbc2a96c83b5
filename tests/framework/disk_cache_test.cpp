#include <brim/framework/io/disk_cache.h>

#include <cstdlib>
#include <filesystem>

#include "testing.h"

namespace brim::testing {
namespace {

namespace fs = std::filesystem;

class DiskCache : public ::testing::Test {
 protected:
  DiskCache() { setenv("BRIM_CACHE_DIR", root.path().c_str(), 1); }
  ~DiskCache() override { unsetenv("BRIM_CACHE_DIR"); }

  /// Whether the value had to be made. The folder has room for three.
  bool misses(char key) {
    // As if time had passed, since a file's clock is coarse.
    fs::create_directories(root / "values");
    for (const fs::path& file : fs::directory_iterator(root / "values")) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
    }
    bool is_made = false;
    const auto make = [&] {
      is_made = true;
      return std::string(1000, key);
    };
    EXPECT_EQ(detail::cached_on_disk("values", {key}, make, 3500), std::string(1000, key));
    return is_made;
  }

  TemporaryFolder root;
};

TEST_F(DiskCache, ForgetsWhatHasGoneUnusedForLongest) {
  std::string missed;
  for (const char key : std::string("abcadacdb")) {
    if (misses(key)) missed += key;
  }
  EXPECT_EQ(missed, "abcdb");
  EXPECT_EQ(std::distance(fs::directory_iterator(root / "values"), {}), 3);
}

TEST_F(DiskCache, ReplacesADamagedFile) {
  EXPECT_TRUE(misses('a'));
  fs::resize_file(fs::directory_iterator(root / "values")->path(), 500);
  EXPECT_TRUE(misses('a'));
  EXPECT_FALSE(misses('a'));
}

}  // namespace
}  // namespace brim::testing
