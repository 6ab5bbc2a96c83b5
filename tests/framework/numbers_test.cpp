#include <brim/framework/util/philox.h>

#include <cmath>
#include <limits>

#include "testing.h"

namespace brim::testing {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

TEST(DType, GoesByItsName) {
  for (const DType dtype : all_dtypes) EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
  EXPECT_EQ(to_string(bool_), "bool");
  EXPECT_TRUE(fails_with("unknown dtype 'float'", [] { parse_dtype("float"); }));
}

TEST(DType, Promotes) {
  const std::vector<std::array<DType, 3>> table{{bool_, int8, int8},
                                                {uint8, int8, int16},
                                                {uint16, int8, int32},
                                                {uint32, int32, int64},
                                                {uint8, int64, int64},
                                                {uint8, uint64, uint64},
                                                {int64, float16, float16},
                                                {int64, float32, float32},
                                                {float16, bfloat16, float32},
                                                {bfloat16, float64, float64},
                                                {float16, complex64, complex64},
                                                {float64, complex64, complex128}};
  for (const auto& [a, b, result] : table) {
    EXPECT_EQ(promote_types(a, b), result) << a << " with " << b;
    EXPECT_EQ(promote_types(b, a), result) << b << " with " << a;
  }
  EXPECT_THROW(promote_types(uint64, int8), TypeError);
}

TEST(DType, LetsAWeakOperandCountOnlyByItsKind) {
  EXPECT_EQ(promote_weak(uint8, int64), uint8);
  EXPECT_EQ(promote_weak(float16, float32), float16);
  EXPECT_EQ(promote_weak(bool_, int64), int64);
  EXPECT_EQ(promote_weak(int64, float32), float32);
  EXPECT_EQ(promote_weak(float64, complex64), complex128);
}

TEST(Scalar, KeepsItsKindAndDigits) {
  constexpr uint64_t largest = std::numeric_limits<uint64_t>::max();
  EXPECT_EQ(Scalar(largest).to<uint64_t>(), largest);
  EXPECT_EQ(Scalar((int64_t{1} << 62) + 1).to<int64_t>(), (int64_t{1} << 62) + 1);
  EXPECT_TRUE(std::signbit(Scalar(-0.0).to<double>()));
  EXPECT_EQ(Scalar(uint8_t{1}), Scalar(1));
  EXPECT_NE(Scalar(1.0), Scalar(1));
  EXPECT_NE(Scalar(true), Scalar(1));
  EXPECT_EQ(to_string(Scalar(std::complex(1.0, 2.0))), "1+2j");
}

TEST(Scalar, KnowsWhereItFits) {
  EXPECT_TRUE(Scalar(255).fits(uint8));
  EXPECT_FALSE(Scalar(256).fits(uint8));
  EXPECT_TRUE(Scalar(-128).fits(int8));
  EXPECT_FALSE(Scalar(-1).fits(uint64));
  EXPECT_FALSE(Scalar(uint64_t{1} << 63U).fits(int64));
  EXPECT_FALSE(Scalar(std::nan("")).fits(int32));
  EXPECT_FALSE(Scalar(std::complex(0.0, 1.0)).fits(float64));
}

/// Each number converts back to its bits, and the point between two neighbours goes to the even one.
template <class Half>
void expect_rounds_to_even(uint16_t infinity_bits) {
  for (uint16_t bits = 0; bits + 1 < infinity_bits; ++bits) {
    const float low = std::bit_cast<Half>(bits);
    const float high = std::bit_cast<Half>(static_cast<uint16_t>(bits + 1));
    const float middle = low + (high - low) / 2;
    ASSERT_EQ(Half(low).bits, bits);
    ASSERT_EQ(Half(-low).bits, bits | 0x8000U);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(middle, high)).bits, bits + 1);
  }
  EXPECT_EQ(Half(infinity).bits, infinity_bits);
  EXPECT_EQ(Half(std::numeric_limits<float>::max()).bits, infinity_bits);
  EXPECT_TRUE(std::isnan(float{Half(std::nanf(""))}));
}

TEST(Half, Float16RoundsToEven) {
  expect_rounds_to_even<Float16>(0x7c00);
  EXPECT_EQ(Float16(1.0F).bits, 0x3c00);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(float{Float16(65519.0F)}, 65504.0F);
  EXPECT_EQ(float{Float16(65520.0F)}, infinity);
}

TEST(Half, BFloat16RoundsToEven) {
  expect_rounds_to_even<BFloat16>(0x7f80);
  EXPECT_EQ(BFloat16(1.0F).bits, 0x3f80);
}

// The known answers that the generator's authors publish with Random123.
TEST(Philox, GivesTheKnownAnswers) {
  using Block = std::array<uint32_t, 4>;
  constexpr uint64_t all_ones = ~uint64_t{0};
  EXPECT_EQ(detail::philox(0, 0, 0), (Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(detail::philox(all_ones, all_ones, all_ones), (Block{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(detail::philox(0x85a308d3243f6a88, 0x0370734413198a2e, 0x299f31d0a4093822),
            (Block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Printing, AlignsColumnsAndNamesTheDType) {
  EXPECT_EQ(to_string(tensor({{1, -20}, {300, 4}})), "tensor([[  1, -20],\n        [300,   4]], dtype=int64)");
  EXPECT_EQ(to_string(tensor({0.5, 2.0})), "tensor([0.5000, 2.0000], dtype=float32)");
  EXPECT_EQ(to_string(tensor({1e-6, 1.0})), "tensor([1.0000e-06, 1.0000e+00], dtype=float32)");
  EXPECT_EQ(to_string(tensor(3.0).requires_grad_()), "tensor(3., dtype=float32, requires_grad=true)");
  EXPECT_EQ(to_string(zeros({0, 2}, bool_)), "tensor([], shape=(0, 2), dtype=bool)");
  EXPECT_EQ(to_string(Tensor()), "tensor(undefined)");
}

TEST(Printing, ShowsOnlyTheEdgesOfALargeTensor) {
  EXPECT_EQ(to_string(arange(2000)), "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)");
}

}  // namespace
}  // namespace brim::testing
