#include "random_program.h"

#include <hwy/targets.h>

#include "testing.h"

namespace brim::testing {
namespace {

enum class Use : uint8_t { inference, tape, whole_step };

void expect_as_eager(uint32_t seed, Use use, bool exact) {
  SCOPED_TRACE("seed " + std::to_string(seed) + ", use " + std::to_string(static_cast<int>(use)));
  // `exact` does not hold for the order in which gradients add up across steps, branches and stages.
  const RandomProgram program(seed, {}, !exact || use == Use::inference);
  const auto function = [&](const Tensors& images) { return program(images); };
  const Tensors expected = program.results(function, use != Use::inference);
  const Tensors actual = use == Use::whole_step ? hybridize([&] { return program.results(function, true); }, exact)()
                                                : program.results(hybridize(function, exact), use == Use::tape);
  EXPECT_LE(program.worst_error(actual, expected), exact ? 0 : 1);
}

/// BRIM_RANDOM_PROGRAMS asks for more.
uint32_t program_count() {
  const char* given = std::getenv("BRIM_RANDOM_PROGRAMS");
  return given != nullptr ? std::stoi(given) : 120;
}

TEST(RandomPrograms, HaveEagersBitsWhenExact) {
  for (uint32_t seed = 0; seed < program_count(); ++seed) expect_as_eager(seed, static_cast<Use>(seed / 3 % 3), true);
}

TEST(RandomPrograms, AreCloseToEager) {
  for (uint32_t seed = 0; seed < program_count(); ++seed) {
    for (const Use use : {Use::inference, Use::tape, Use::whole_step}) expect_as_eager(seed, use, false);
  }
}

TEST(RandomPrograms, AreCloseToEagerWithoutAnyOnePass) {
  uint32_t seed = 1000;
  for (const std::string& pass : experimental::list_passes()) {
    SCOPED_TRACE("without " + pass);
    experimental::set_pass_enabled(pass, false);
    for (uint32_t i = 0; i < program_count() / 6; ++i) expect_as_eager(seed++, static_cast<Use>(i / 2 % 3), false);
    experimental::set_pass_enabled(pass, true);
  }
}

TEST(RandomPrograms, AreCloseToEagerOnEachInstructionSet) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (uint32_t i = 0; i < program_count() / 4; ++i) expect_as_eager(2000 + i, static_cast<Use>(i / 2 % 3), false);
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace
}  // namespace brim::testing
