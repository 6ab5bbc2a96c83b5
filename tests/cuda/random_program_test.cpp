#include "graph/random_program.h"

#include "on_gpu.h"

namespace brim::testing {
namespace {

class RandomGraph : public OnGpu, public ::testing::WithParamInterface<uint32_t> {};

TEST_P(RandomGraph, AgreesWithTheCpu) {
  const uint32_t seed = GetParam();
  const bool gradients = seed / 2 % 3 != 0;
  const RandomProgram on_cpu(seed);
  const RandomProgram on_gpu(seed, Device("cuda"));
  const auto function = [&](const Tensors& images) { return on_gpu(images); };
  const Tensors expected = on_cpu.results(on_cpu, gradients);
  const Tensors eager = on_gpu.results(function, gradients);
  const Tensors planned = on_gpu.results(hybridize(function), gradients);
  EXPECT_LE(on_cpu.worst_error(eager, expected), 1);
  EXPECT_LE(on_cpu.worst_error(planned, expected), 1);
}

uint32_t seed_count() {
  const char* asked = std::getenv("BRIM_RANDOM_PROGRAMS");
  return asked != nullptr ? std::stoi(asked) : is_brief() ? 4 : 24;
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraph, ::testing::Range(0U, seed_count()));

TEST_F(OnGpu, ALargePadCostsItsBorderAndAgreesWithTheCpu) {
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::wrap}) {
    if (mode != PadMode::reflect && is_brief()) continue;
    const auto slope = [mode](const Tensor& x) { return grad({sum(sin(pad(exp(x), {1, 2}, {mode})))}, {x})[0]; };
    const Tensor x = rand({3000, 3000});
    const Profile profile;
    EXPECT_LE(relative_error(hybridize(slope)(Parameter(x.to("cuda"))), slope(Parameter(x))), 1e-4);
    EXPECT_NE(profile.plans().at(0).text.find("border("), std::string::npos);
  }
}

}  // namespace
}  // namespace brim::testing
