// A prepared program runs as machine code, and one short call of it on tile kernels. Both must give the same bits.

#include <cmath>

#include "brim/backends/cpu/engine/machine_code.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/program.h"
#include "chooser.h"
#include "instruction_sets.h"

namespace brim::testing {
namespace {

using detail::Opcode;
using detail::Term;

class RandomFormula : Chooser {
 public:
  explicit RandomFormula(int seed) : Chooser(seed) {
    manual_seed(seed);
    columns_ = one_of<int64_t>({33, 48, 64, 100, 133, 400, 1031});
    rows_ = one_of<int64_t>({1, 3, 4000 / columns_});
    for (int i = one_of({1, 2, 3, 6, 11}); i > 0; --i) add_input();
    for (int i = one_of({2, 5, 12, 40}); i > 0; --i) add_instruction();
    for (int i = one_of({1, 1, 2, 4}); i > 0; --i) add_result();
  }

  Tensors run(bool is_prepared) const {
    Tensors results;
    for (const Tensor& like : outputs_)
      results.push_back(slice(zeros({like.sizes()[0], like.sizes()[1] + gap_}, like.dtype()), 1, gap_, {}));
    detail::Arrays::List in;
    detail::Arrays::List out;
    for (const Tensor& x : inputs_) in.push_back(&detail::array_of(x));
    for (const Tensor& y : results) out.push_back(&detail::array_of(y));
    is_prepared ? detail::prepare_program(program_, in, out)(in, out) : detail::run_program(program_, in, out);
    return results;
  }

 private:
  /// Mostly a recent one, so that chains grow long.
  Term any() { return floats_[floats_.size() - 1 - random_() % (one_of({1, 3, 100}) + 1) % floats_.size()]; }
  Term test() {
    return any().with(one_of({Opcode::less, Opcode::less_equal, Opcode::equal, Opcode::not_equal}), any());
  }

  void add_input() {
    const bool is_first = inputs_.empty();
    const int64_t skipped = one_of({0, 0, 5});
    Tensor x = randn({is_first ? rows_ : one_of<int64_t>({rows_, 1}),
                      skipped + (is_first ? columns_ : one_of<int64_t>({columns_, 1}))});
    const Tensor rare = tensor({0.0, -0.0, 1.0, 0.5, -2.5, 1e-40, 88.0, -100.0, 300.5, -5e9, 1e19, 3e38, HUGE_VAL,
                                -HUGE_VAL, std::nan("")})
                            .astype(float32);
    x = where(rand(x.sizes()) < 0.1, take(rare, randint(0, rare.numel(), x.sizes())), x * one_of({1.0, 1.0, 30.0}));
    const DType dtype = one_of({float32, float32, float32, bfloat16, float16, bool_, int8, uint8});
    inputs_.push_back(slice(dtype == bool_ ? x > 0 : x.astype(dtype), 1, skipped, {}));
    floats_.push_back(program_.load(static_cast<int>(inputs_.size() - 1), dtype).cast(float32));
  }

  void add_instruction() {
    using enum Opcode;
    const Term a = any();
    const Term b = one_of({0, 0, 1}) == 0 ? any() : a.constant(one_of({0.0, 0.5, -3.0}));
    switch (random_() % 9) {
      case 8:
        return add_code(a);
      case 0:
        return floats_.push_back(test().select(a, b));
      case 1:
        return floats_.push_back(
            test().with(one_of({bit_and, bit_or, bit_xor, equal, less}), a.cast(bool_)).select(a, b));
      case 2:
        return floats_.push_back(a.cast(one_of({bfloat16, float16, bool_, int8, uint8})).cast(float32));
      case 3:
      case 4:
        return floats_.push_back(
            a.with(one_of({negative, abs, floor, ceil, round, trunc, sqrt, exp, exp, tanh, erf, sin})));
      default:
        return floats_.push_back(a.with(one_of({add, subtract, multiply, divide, maximum, minimum}), b));
    }
  }

  /// As a quantized net makes one, or nearly so.
  void add_code(Term x) {
    using enum Opcode;
    const auto shift = [&] {
      if (one_of({false, true}))
        x = x.with(one_of({add, subtract}), x.constant(one_of({0.0, 1.0, 77.0, 128.0, 255.0, 0.5, 1e8})));
    };
    x = x.with(one_of({round, round, round, floor}));
    shift();
    x = x.constant(255).with(minimum, x.constant(0).with(maximum, x));
    for (int i = one_of({1, 2, 3}); i > 0; --i) {
      x = x.cast(one_of({uint8, uint8, int8})).cast(float32);
      shift();
    }
    floats_.push_back(x);
  }

  void add_result() {
    const Term value = outputs_.empty() ? floats_.back() : any();
    const DType dtype = one_of({float32, float32, bfloat16, float16, bool_, int8, uint8});
    const bool sums = !outputs_.empty() && one_of({0, 0, 1}) == 1;
    sums ? program_.reduce(Opcode::add, value) : program_.store(value.cast(dtype));
    outputs_.push_back(sums ? zeros(sums_rows_ ? Ints{rows_, 1} : Ints{1, columns_}) : zeros({rows_, columns_}, dtype));
  }

  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t gap_ = one_of({0, 0, 3});
  bool sums_rows_ = one_of({false, true});
  detail::Program program_;
  std::vector<Term> floats_;
  Tensors inputs_;
  Tensors outputs_;
};

TEST(MachineCode, GivesTheBitsOfTheTileKernels) {
  for_each_instruction_set([] {
    for (int seed = 0; seed < 1000; ++seed) {
      const RandomFormula formula(seed);
      const Tensors expected = formula.run(false);
      const Tensors actual = formula.run(true);
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_TRUE(same(actual[i], expected[i])) << "seed " << seed;
        // The reciprocal shows the sign of a zero.
        ASSERT_TRUE(same(1 / actual[i].astype(float32), 1 / expected[i].astype(float32))) << "seed " << seed;
      }
    }
  });
}

TEST(MachineCode, BoundsByAConstantOnEitherSide) {
  const std::vector<double> numbers{0.0, -0.0, 1.0, -6.0, HUGE_VAL, -HUGE_VAL, std::nan("")};
  const Tensor x = tensor(numbers).astype(float32);
  for_each_instruction_set([&] {
    for (size_t i = 0; i < 4 * numbers.size(); ++i) {
      detail::Program program;
      const Term given = program.load(0, float32);
      const Term bound = given.constant(numbers[i / 4]);
      const Opcode opcode = i % 2 == 0 ? Opcode::maximum : Opcode::minimum;
      program.store(i % 4 < 2 ? given.with(opcode, bound) : bound.with(opcode, given));
      if (!detail::cpu::MachineCode::covers(program, program.code().back())) return;
      const Tensor expected = detail::allocate(detail::array_of(x));
      const Tensor actual = detail::allocate(detail::array_of(x));
      detail::run_program(program, detail::Arrays::List{&detail::array_of(x)},
                          detail::Arrays::List{&detail::array_of(expected)});
      std::array<detail::cpu::MachineCode::Argument, 2> arguments{
          {{detail::array_of(x).data, 0}, {detail::array_of(actual).data, 0}}};
      detail::cpu::MachineCode::compile(program, {false})->run(arguments.data(), 1, std::ssize(numbers));
      EXPECT_TRUE(same(1 / actual, 1 / expected)) << i;
    }
  });
}

}  // namespace
}  // namespace brim::testing
