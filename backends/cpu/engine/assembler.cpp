// The loop takes its arguments in rdi, the rows in rsi and the columns in rdx. The column is in rcx, the constants are
// at r8, and k2 masks a row's last vector. The rows of the first arguments are in `row_registers`.

#include "brim/backends/cpu/engine/assembler.h"

#include <algorithm>
#include <bit>

#include "brim/backends/cpu/engine/machine_code.h"

namespace brim::detail::cpu {
namespace {

using X = Xbyak::Operand;
/// The first three need not be saved.
constexpr std::array row_registers{X::R9, X::R10, X::R11, X::RBX, X::RBP, X::R12, X::R13, X::R14, X::R15};

}  // namespace

Assembler::Value Assembler::record(std::initializer_list<Value> operands, Emit emit, bool can_overwrite) {
  Node& node = nodes_.emplace_back(Node{.emit = std::move(emit), .can_overwrite = can_overwrite});
  for (const Value operand : operands) node.operands.push_back(operand.node);
  return {this, static_cast<int>(nodes_.size() - 1)};
}

Assembler::Value Assembler::constant(uint32_t bits) {
  const size_t offset = constants_.size() * sizeof(bits);
  constants_.push_back(bits);
  const Value value = record({}, [=, this](auto& to, auto&) { vbroadcastss(to, ptr[r8 + offset]); });
  nodes_.back().is_shared = true;
  return value;
}

Xbyak::Address Assembler::address(int argument, DType dtype, bool is_number) {
  const auto item = static_cast<int>(item_size(dtype));
  const Xbyak::Reg64 row = argument < std::ssize(row_registers) ? Xbyak::Reg64(row_registers[argument]) : rax;
  if (row == rax && copy_ == 0) mov(rax, ptr[rdi + argument * sizeof(MachineCode::Argument)]);
  return is_number ? ptr[row] : ptr[row + rcx * item + copy_ * lanes_ * item];
}

void Assembler::widen(const Register& to, const Xbyak::Operand& from, DType dtype) {
  const Register masked = width_ == Width::masked && from.isMEM() ? to | k2 | T_z : to;
  if (dtype == float16) {
    vcvtph2ps(masked, from);
  } else if (dtype == bfloat16) {
    vpmovzxwd(masked, from);
    vpslld(to, to, 16);
  } else if (item_size(dtype) == 1) {
    dtype == int8 ? vpmovsxbd(masked, from) : vpmovzxbd(masked, from);
    vcvtdq2ps(to, to);
  } else {
    vmovups(masked, from);
  }
}

Assembler::Value Assembler::load(int argument, DType dtype, bool is_number) {
  const Value value = record({}, [=, this](auto& to, auto&) {
    const Xbyak::Address from = address(argument, dtype, is_number);
    if (!is_number && width_ != Width::one_lane) return widen(to, from, dtype);
    if (dtype == float32) return vbroadcastss(to, from);
    const Register narrow = item_size(dtype) == 1 ? Register(to.getIdx()) : half(to);
    item_size(dtype) == 1 ? vpbroadcastb(narrow, from) : vpbroadcastw(narrow, from);
    widen(to, narrow, dtype);
  });
  nodes_.back().is_shared = is_number;
  return value;
}

void Assembler::store(int argument, DType dtype, Value value) {
  const int node = record({value}, [=, this](auto& spare, auto& from) {
                     const Xbyak::Address whole = address(argument, dtype);
                     const Xbyak::Address to = width_ == Width::masked ? whole | k2 : whole;
                     const bool is_one = width_ == Width::one_lane;
                     const Register low(spare.getIdx());
                     if (dtype == float32)
                       return is_one ? vmovss(to, Register(from[0].getIdx())) : vmovups(to, from[0]);
                     if (dtype == float16) {
                       if (!is_one) return vcvtps2ph(to, from[0], 0);
                       vcvtps2ph(low, from[0], 0);
                       return vpextrw(to, low, 0);
                     }
                     if (dtype == bfloat16) vpsrld(spare, from[0], 16);
                     const Register& integers = dtype == bfloat16 ? spare : from[0];
                     if (has_avx512()) return dtype == bfloat16 ? vpmovdw(to, integers) : vpmovdb(to, integers);
                     // AVX2 packs within each half of a vector.
                     dtype == int8 ? vpackssdw(spare, integers, integers) : vpackusdw(spare, integers, integers);
                     vpermq(Xbyak::Ymm(spare.getIdx()), spare, 0b1000);
                     if (dtype == bfloat16) return is_one ? vpextrw(to, low, 0) : vmovdqu(to, low);
                     dtype == int8 ? vpacksswb(low, low, low) : vpackuswb(low, low, low);
                     is_one ? vpextrb(to, low, 0) : vmovq(to, low);
                   }).node;
  nodes_[node].last_reader = node;
}

int Assembler::registers_for(int copies) const {
  int live = 0;
  int needed = 0;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const Node& node = nodes_[i];
    if (node.is_shared || node.last_reader < 0) continue;
    int shared = 0;
    int ending = 0;
    for (auto operand = node.operands.begin(); operand != node.operands.end(); ++operand) {
      if (std::find(node.operands.begin(), operand, *operand) != operand) continue;
      shared += nodes_[*operand].is_shared ? 1 : 0;
      ending += !nodes_[*operand].is_shared && nodes_[*operand].last_reader == i ? 1 : 0;
    }
    const int made = node.last_reader > i ? 1 : 0;
    needed = std::max(needed, live * copies + shared + (made > ending ? copies : 1));
    live += made - ending;
  }
  return needed;
}

/// Each instruction is written for several vectors in turn, so that none waits for the result before it.
void Assembler::write_body(int copies, Width width) {
  width_ = width;
  uint64_t taken = 0;
  std::vector<Registers> places(nodes_.size());
  const auto take = [&] {
    const int index = std::countr_one(taken);
    taken |= uint64_t{1} << index;
    return Register(has_avx512() ? Register::ZMM : Register::YMM, index);
  };
  const auto give_back = [&](const Register& x) { taken &= ~(uint64_t{1} << x.getIdx()); };
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const auto& [operands, emit, can_overwrite, is_shared, last_reader] = nodes_[i];
    if (is_shared || last_reader < 0) continue;
    copy_ = 0;
    for (auto operand = operands.begin(); operand != operands.end(); ++operand) {
      if (!nodes_[*operand].is_shared || std::find(operands.begin(), operand, *operand) != operand) continue;
      places[*operand].fill(take());
      nodes_[*operand].emit(places[*operand][0], places[*operand]);
    }
    const bool overwrites = can_overwrite && !nodes_[operands[0]].is_shared && nodes_[operands[0]].last_reader == i;
    for (; copy_ < copies; ++copy_) {
      Registers from;
      std::ranges::transform(operands, from.begin(), [&](int operand) { return places[operand][copy_]; });
      places[i][copy_] = overwrites ? from[0] : take();
      emit(places[i][copy_], from);
      if (last_reader == i) give_back(places[i][copy_]);
      for (const int operand : operands) {
        const Node& read = nodes_[operand];
        if (overwrites && operand == operands[0]) continue;
        if (read.is_shared ? copy_ + 1 == copies : read.last_reader == i) give_back(places[operand][copy_]);
      }
    }
  }
}

bool Assembler::write_loop(int arguments) {
  for (int i = static_cast<int>(nodes_.size()); i-- > 0;) {
    if (nodes_[i].last_reader < 0) continue;
    for (const int operand : nodes_[i].operands) nodes_[operand].last_reader = std::max(nodes_[operand].last_reader, i);
  }
  int copies = std::tuple_size_v<Registers>;
  while (copies > 0 && registers_for(copies) > 2 * lanes_) --copies;
  if (copies == 0) return false;

  setDefaultJmpNEAR(true);
  const auto while_columns_remain = [&](int count, int vectors, Width width) {
    Xbyak::Label again;
    Xbyak::Label done;
    L(again);
    lea(rax, ptr[rcx + (width == Width::whole ? count : 1)]);
    cmp(rax, rdx);
    jg(done);
    write_body(vectors, width);
    add(rcx, count);
    jmp(again);
    L(done);
  };
  if (has_avx512()) {
    mov(ecx, edx);
    and_(ecx, lanes_ - 1);
    mov(eax, 1);
    shl(eax, cl);
    dec(eax);
    kmovw(k2, eax);
  }
  mov(r8, reinterpret_cast<uintptr_t>(constants_.data()));
  const int held = std::min<int>(arguments, row_registers.size());
  for (int i = 0; i < held; ++i) {
    if (i >= 3) push(Xbyak::Reg64(row_registers[i]));
    mov(Xbyak::Reg64(row_registers[i]), ptr[rdi + i * sizeof(MachineCode::Argument)]);
  }
  Xbyak::Label row;
  L(row);
  xor_(ecx, ecx);
  if (copies > 1) while_columns_remain(copies * lanes_, copies, Width::whole);
  while_columns_remain(lanes_, 1, Width::whole);
  has_avx512() ? while_columns_remain(lanes_, 1, Width::masked) : while_columns_remain(1, 1, Width::one_lane);
  for (int i = 0; i < arguments; ++i) {
    const size_t offset = i * sizeof(MachineCode::Argument);
    const Xbyak::Address step = ptr[rdi + offset + offsetof(MachineCode::Argument, row_bytes)];
    if (i < held) {
      add(Xbyak::Reg64(row_registers[i]), step);
    } else {
      mov(rax, step);
      add(ptr[rdi + offset], rax);
    }
  }
  dec(rsi);
  jg(row);
  for (int i = held; i-- > 3;) pop(Xbyak::Reg64(row_registers[i]));
  vzeroupper();
  ret();
  nodes_ = {};
  readyRE();
  return true;
}

}  // namespace brim::detail::cpu
