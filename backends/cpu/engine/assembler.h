#pragma once

#include <array>
#include <functional>
#include <vector>

#include "brim/backends/cpu/util/code_generator.h"
#include "brim/framework/dtype.h"

namespace brim::detail::cpu {

/// Records instructions on vectors, gives them registers, and writes the loop of a `MachineCode` around them.
/// Every element is held as a float, and a bool as 0 or 1.
class Assembler : public Xbyak::CodeGenerator {
 public:
  using Register = Xbyak::Xmm;
  using Registers = std::array<Register, 4>;
  /// Writes the instructions for one vector. `to` is none of the operands, so it can hold what lies between.
  using Emit = std::function<void(const Register& to, const Registers& from)>;

  struct Value {
    Assembler* code;
    int node;
  };

  explicit Assembler(int lanes) : CodeGenerator(4096, Xbyak::AutoGrow), lanes_(lanes) {}

  bool has_avx512() const { return lanes_ == 16; }
  /// The lower half of a vector.
  Register half(const Register& x) const {
    return has_avx512() ? Register(x.copyAndSetKind(x.YMM)) : Register(x.getIdx());
  }

  /// With `can_overwrite`, `to` is the first operand if nothing reads that later.
  Value record(std::initializer_list<Value> operands, Emit emit, bool can_overwrite = false);
  Value constant(uint32_t bits);
  Value load(int argument, DType dtype, bool is_number);
  /// Bytes are stored from integers.
  void store(int argument, DType dtype, Value value);

  /// False if the values do not fit the registers.
  bool write_loop(int arguments);

 private:
  enum class Width : uint8_t { whole, masked, one_lane };

  struct Node {
    std::vector<int> operands;
    Emit emit;
    bool can_overwrite = false;
    /// It is the same for all vectors, and is loaded again for each reader so that it holds no register meanwhile.
    bool is_shared = false;
    /// Itself for a store, and -1 if no store depends on it.
    int last_reader = -1;
  };

  Xbyak::Address address(int argument, DType dtype, bool is_number = false);
  void widen(const Register& to, const Xbyak::Operand& from, DType dtype);
  int registers_for(int copies) const;
  void write_body(int copies, Width width);

  int lanes_;
  std::vector<Node> nodes_;
  std::vector<uint32_t> constants_;
  // Of the vector that is being written.
  Width width_ = Width::whole;
  int copy_ = 0;
};

}  // namespace brim::detail::cpu
