#include "brim/backends/cpu/onednn/call.h"

#include "brim/backends/cpu/matmul/panel.h"
#include "brim/backends/cpu/onednn/library.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/fork.h"
#include "brim/framework/runtime/openmp.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"

namespace brim::detail::onednn {
namespace {

constexpr size_t cached_calls = 1024;

int64_t bytes_of(const Layout& layout) { return static_cast<int64_t>(layout.get_size()); }

/// oneDNN takes its thread count from OpenMP, both when it makes a primitive and when it runs one.
template <class Action>
auto in_library(std::string_view op, int threads, const Action& action) {
  const ForkDelay delay;  // it has locks of its own
  const TeamSize team(threads);
  try {
    return action();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail<MemoryError>("{}: oneDNN ran out of memory", op);
    fail<Error>("{}: oneDNN failed: {}", op, error.what());
  }
}

bool has(dnnl::cpu_isa wanted) {
  static const auto flags = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  // The flags of an instruction set include those of the ones that it extends.
  return (flags & static_cast<unsigned>(wanted)) == static_cast<unsigned>(wanted);
}

}  // namespace

bool is_present() { return true; }

bool is_better_at(DType dtype) {
  return !cpu::panel_kernels().is_fast || (dtype == bfloat16 && has(dnnl::cpu_isa::avx512_core_amx));
}

void limit_instructions(bool allows_avx2) {
  dnnl::set_max_cpu_isa(allows_avx2 ? dnnl::cpu_isa::avx2 : dnnl::cpu_isa::sse41);
}

int thread_count() { return granted_threads(get_num_threads()); }

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::primitive_attr shareable() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

dnnl::memory::dims to_dims(const Ints& values) { return {values.begin(), values.end()}; }

DType working_dtype(DType dtype) {
  return dtype == bfloat16 && has(dnnl::cpu_isa::avx512_core_bf16) ? bfloat16 : float32;
}

dnnl::memory::data_type to_data_type(DType working) {
  return working == bfloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Layout dense_layout(const Ints& sizes, const Ints& order, DType working) {
  const Array dense = dense_array("oneDNN", float32, {}, sizes, order);
  return {to_dims(sizes), to_data_type(working), to_dims(dense.strides)};
}

std::string to_string(const Layout& layout) {
#if DNNL_VERSION_MAJOR >= 3
  const auto strides = layout.get_strides(), blocks = layout.get_inner_blks(), axes = layout.get_inner_idxs();
#else
  const auto& blocking = layout.data.format_desc.blocking;
  const std::span strides(blocking.strides, layout.data.ndims), blocks(blocking.inner_blks, blocking.inner_nblks),
      axes(blocking.inner_idxs, blocking.inner_nblks);
#endif
  return text("({}) in blocks ({}) of axes ({})", comma_separated(strides), comma_separated(blocks),
              comma_separated(axes));
}

Call::Call(const dnnl::primitive_desc& description, const std::vector<Argument>& arguments)
    : main_{dnnl::primitive(description), description.scratchpad_desc()} {
  for (const Argument& argument : arguments) {
    Slot& slot = slots_.emplace_back(Slot{argument, description.query_md(dnnl::query::exec_arg_md, argument.role)});
    if (slot.wanted == argument.layout) continue;
    const bool is_output = &argument == &arguments.back();
    const dnnl::reorder::primitive_desc reorder(engine(), is_output ? slot.wanted : argument.layout, engine(),
                                                is_output ? argument.layout : slot.wanted, shareable());
    slot.reorder = {dnnl::reorder(reorder), reorder.scratchpad_desc()};
  }
}

void Call::Step::run(std::unordered_map<int, dnnl::memory> arguments) const {
  thread_local dnnl::stream stream(engine());
  std::optional<Storage> scratch;
  if (const int64_t bytes = bytes_of(scratchpad); bytes > 0) {
    arguments[DNNL_ARG_SCRATCHPAD] = dnnl::memory(scratchpad, engine(), scratch.emplace(bytes, Device()).data());
  }
  primitive.execute(stream, arguments);
  stream.wait();
}

void Call::run(std::span<std::byte* const> data) const {
  std::vector<std::unique_ptr<Storage>> buffers;
  std::unordered_map<int, dnnl::memory> arguments;
  dnnl::memory given;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    dnnl::memory& wanted = arguments[slot.given.role];
    wanted = given = dnnl::memory(slot.given.layout, engine(), data[i]);
    if (!slot.reorder) continue;
    buffers.push_back(std::make_unique<Storage>(bytes_of(slot.wanted), Device()));
    wanted = dnnl::memory(slot.wanted, engine(), buffers.back()->data());
    if (i + 1 < slots_.size()) slot.reorder->run({{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, wanted}});
  }
  const Slot& output = slots_.back();
  const dnnl::memory result = arguments[output.given.role];
  main_.run(std::move(arguments));
  if (output.reorder) output.reorder->run({{DNNL_ARG_FROM, result}, {DNNL_ARG_TO, given}});
}

void Call::pack(size_t argument, std::byte* from, std::byte* to) const {
  const Slot& slot = slots_[argument];
  if (!slot.reorder) return static_cast<void>(std::copy_n(from, bytes_of(slot.wanted), to));
  slot.reorder->run({{DNNL_ARG_FROM, dnnl::memory(slot.given.layout, engine(), from)},
                     {DNNL_ARG_TO, dnnl::memory(slot.wanted, engine(), to)}});
}

CachedCall::CachedCall(std::string_view op, const CacheKey& key, std::function<Call()> make)
    : op_(op), key_(key.bytes()), make_(std::move(make)), threads_(thread_count()), call_(look_up(threads_)) {}

std::shared_ptr<const Call> CachedCall::look_up(int threads) const {
  // Never destroyed, because at exit oneDNN's own state may go first.
  static auto& cache = *new LruCache<Call>(cached_calls);
  return cache.get(std::string(op_) + ' ' + std::to_string(threads) + ' ' + key_,
                   [&] { return in_library(op_, threads, [&] { return std::make_shared<const Call>(make_()); }); });
}

void CachedCall::run(std::span<std::byte* const> data) const {
  // A primitive divides its work when it is made, and a plan may outlive the thread count.
  const int threads = thread_count();
  in_library(op_, threads, [&] { (threads == threads_ ? *call_ : *look_up(threads)).run(data); });
}

void CachedCall::pack(size_t argument, std::byte* from, std::byte* to) const {
  in_library(op_, thread_count(), [&] { call_->pack(argument, from, to); });
}

}  // namespace brim::detail::onednn
