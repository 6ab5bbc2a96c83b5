#include <algorithm>

#include "testing.h"

namespace brim::testing {
namespace {

using namespace std::string_literals;

template <size_t Count>
Tensor first_tensors_joined(const data::DataLoader<Count>& loader) {
  Tensors batches;
  for (const auto& batch : loader) batches.push_back(batch[0]);
  EXPECT_EQ(std::ssize(batches), loader.size());
  return concatenate(batches);
}

TEST(DataLoader, KeepsOrDropsTheLastBatch) {
  EXPECT_TRUE(same(first_tensors_joined(data::DataLoader({arange(7)}, {.batch_size = 3})), arange(7)));
  EXPECT_TRUE(
      same(first_tensors_joined(data::DataLoader({arange(7)}, {.batch_size = 3, .drop_last = true})), arange(6)));
  EXPECT_EQ(data::DataLoader({arange(0)}).size(), 0);
}

TEST(DataLoader, ShufflesAllTensorsAlikeAndAnewEachPass) {
  const data::DataLoader loader({arange(20), stack({arange(20), -arange(20)}, 1)}, {.batch_size = 6, .shuffle = true});
  const Tensor first = first_tensors_joined(loader);
  EXPECT_FALSE(array_equal(first_tensors_joined(loader), first));
  manual_seed(0);
  EXPECT_TRUE(same(first_tensors_joined(loader), first));
  EXPECT_TRUE(std::ranges::is_permutation(first.to_vector<int>(), arange(20).to_vector<int>()));
  for (auto [x, y] : loader) EXPECT_TRUE(same(y, stack({x, -x}, 1)));
}

TEST(DataLoader, RefusesWhatCannotBeBatched) {
  EXPECT_TRUE(
      fails_with("tensor 1 has 4 samples, but tensor 0 has 3", [] { data::DataLoader({arange(3), arange(4)}); }));
  EXPECT_TRUE(fails_with("is 0-d", [] { data::DataLoader({ones({})}); }));
  EXPECT_TRUE(fails_with("batch_size must be at least 1", [] { data::DataLoader({arange(3)}, {.batch_size = 0}); }));
}

Tensor read_idx_from(const std::string& bytes) {
  const TemporaryFolder folder;
  write_file(folder / "file", bytes);
  return data::read_idx(folder / "file");
}

std::string three_bytes() { return "\0\0\x08\x01\0\0\0\x03\x01\x02\xff"s; }
std::string three_bytes_gzipped() {
  return "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x63\x60\xe0\x60\x64\x60\x60\x60\x66\x64\xfa\x0f\x00\xbc\x5b\xb6\x10\x0b\x00\x00\x00"s;
}

TEST(Idx, ReadsPlainAndGzippedFiles) {
  EXPECT_TRUE(same(read_idx_from(three_bytes()), tensor({1, 2, 255}, uint8)));
  EXPECT_TRUE(same(read_idx_from(three_bytes_gzipped()), tensor({1, 2, 255}, uint8)));
  EXPECT_TRUE(same(read_idx_from("\0\0\x0b\x02\0\0\0\x01\0\0\0\x02\x01\x02\xff\xfe"s), tensor({{258, -2}}, int16)));
}

TEST(Idx, NamesWhatIsWrongWithAFile) {
  const auto refuses = [](const std::string& bytes, const std::string& message) {
    return fails_with(message, [&] { read_idx_from(bytes); });
  };
  EXPECT_THROW(data::read_idx(TemporaryFolder() / "missing"), FileError);
  EXPECT_TRUE(refuses("text", "not an IDX file"));
  EXPECT_TRUE(refuses(three_bytes().substr(0, 6), "ends within the IDX header"));
  EXPECT_TRUE(refuses(three_bytes().substr(0, 10), "needs 3 bytes, but there are 2"));
  EXPECT_TRUE(refuses(three_bytes() + "x", "more data"));
  EXPECT_TRUE(refuses("\0\0\x08\x02\xff\xff\xff\xff\0\xff\xff\xff"s, "but there are 0"));
  EXPECT_THROW(read_idx_from("\0\0\x08\x03"s + std::string(12, '\xff')), FileError);

  std::string gzipped = three_bytes_gzipped();
  EXPECT_TRUE(refuses(gzipped.substr(0, gzipped.size() - 3), "the gzip stream is truncated"));
  gzipped[gzipped.size() - 6] ^= 1;
  EXPECT_TRUE(refuses(gzipped, "the gzip stream is damaged"));
}

}  // namespace
}  // namespace brim::testing
