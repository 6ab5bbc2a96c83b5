#include <dlpack/dlpack.h>

#include <array>

#include "testing.h"

namespace brim::testing {
namespace {

TEST(Buffer, IsSharedAndNeverWritten) {
  std::array<float, 6> memory{0, 1, 2, 3, 4, 5};
  Tensor x = from_buffer(memory.data(), {2, 3});
  const auto total = hybridize([&](const Tensor& y) { return sum(x * y); });
  EXPECT_EQ(total(ones({})).item<float>(), 15);
  memory[0] = 10;
  EXPECT_EQ(total(ones({})).item<float>(), 25);
  x += 1;
  EXPECT_EQ(memory[1], 1);
}

TEST(Buffer, TakesStridesAndKeepsItsOwner) {
  auto owner = std::make_shared<std::vector<int16_t>>(std::vector<int16_t>{0, 1, 2, 3, 4, 5});
  const std::weak_ptr watch = owner;
  Tensor view = from_buffer(owner->data() + 2, {3, 2}, {.strides = {-1, 3}, .owner = owner}).transpose();
  owner = nullptr;
  EXPECT_TRUE(same(view, tensor({{2, 1, 0}, {5, 4, 3}}, int16)));
  view = Tensor();
  EXPECT_TRUE(watch.expired());
}

TEST(Buffer, RefusesWhatItCannotRead) {
  alignas(4) const std::array<uint8_t, 9> bytes{0, 7};
  EXPECT_TRUE(same(from_buffer(bytes.data(), {2}, {.dtype = bool_}).astype(int64), tensor({0, 1})));
  EXPECT_TRUE(fails_with("not aligned", [&] { from_buffer(bytes.data() + 1, {2}, {.dtype = float32}); }));
  EXPECT_TRUE(fails_with("do not suit", [&] { from_buffer(bytes.data(), {2}, {.strides = {1, 1}}); }));
  EXPECT_TRUE(fails_with("give a dtype", [&] { from_buffer(static_cast<const void*>(bytes.data()), {2}, {}); }));
  EXPECT_TRUE(fails_with("null", [&] { from_buffer(static_cast<float*>(nullptr), {2}); }));
}

TEST(Buffer, IsFilledInRowMajorOrder) {
  std::vector<float> memory{0, 1, 2, 3, 4, 5};
  const Tensor turned = from_buffer(memory.data(), {2, 3}).transpose();
  EXPECT_TRUE(fails_with("row-major", [&] { turned.data(); }));
  EXPECT_TRUE(zeros({2, 0}).transpose().to_vector<float>().empty());
  std::array<int64_t, 6> whole{};
  turned.copy_to(std::span(whole));
  EXPECT_EQ(whole, (std::array<int64_t, 6>{0, 3, 1, 4, 2, 5}));
  turned.copy_to(memory);
  EXPECT_EQ(memory, (std::vector<float>{0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(fails_with("6 elements, and the destination 5", [&] { turned.copy_to(std::span(whole).first(5)); }));
}

TEST(DLPack, SharesEveryDTypeBothWays) {
  for (const DType dtype : all_dtypes) {
    const Tensor x = arange(6).reshape({2, 3}).astype(dtype);
    DLManagedTensor* lent = to_dlpack(x.transpose());
    EXPECT_EQ(lent->dl_tensor.data, x.data());
    EXPECT_EQ(lent->dl_tensor.dtype.bits, 8 * item_size(dtype));
    EXPECT_TRUE(same(from_dlpack(lent), x.transpose()));
    EXPECT_TRUE(same(from_dlpack(to_dlpack(flip(x, 1))), flip(x, 1)));
  }
}

TEST(DLPack, CallsTheDeleterOnce) {
  std::array<double, 3> memory{1, 2, 3};
  int64_t size = 2;
  int deleted = 0;
  DLManagedTensor given{{memory.data(), {kDLCPU, 0}, 1, {kDLFloat, 64, 1}, &size, nullptr, 8},
                        &deleted,
                        [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_TRUE(same(from_dlpack(&given), tensor({2, 3}, float64)));
  EXPECT_EQ(deleted, 1);
  given.dl_tensor.dtype.lanes = 4;
  EXPECT_TRUE(fails_with("several lanes", [&] { from_dlpack(&given); }));
  EXPECT_EQ(deleted, 2);
}

}  // namespace
}  // namespace brim::testing
