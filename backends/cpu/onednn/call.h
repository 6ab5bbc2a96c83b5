#pragma once

#include <functional>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <span>
#include <vector>

#include "brim/framework/array.h"
#include "brim/framework/util/lru_cache.h"

namespace brim::detail::onednn {

using Layout = dnnl::memory::desc;

/// For a primitive that is made or run now. With fewer threads than it was made for, one skips work or hangs.
int thread_count();

const dnnl::engine& engine();
/// Has the caller bring the scratchpad, so that threads can share a primitive.
dnnl::primitive_attr shareable();

dnnl::memory::dims to_dims(const Ints& values);
/// What the library works in for operands of `dtype`: bfloat16 if the processor has instructions for it, else float32.
DType working_dtype(DType dtype);
dnnl::memory::data_type to_data_type(DType working);
/// With no gaps, its axes in `order`.
Layout dense_layout(const Ints& sizes, const Ints& order, DType working);

/// The sizes of its blocks and their strides.
std::string to_string(const Layout& layout);

/// The description of a primitive. `arguments` are those of version 3, between the engine and `hints`.
template <class Primitive, class... Arguments>
auto describe(const Arguments&... arguments) {
  return [=](const auto&... hints) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), arguments..., hints..., shareable());
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), shareable(), engine(), hints...);
#endif
  };
}

/// One argument of a primitive, as the caller holds it.
struct Argument {
  int role;  // a DNNL_ARG_ constant
  Layout layout;
};

/// A primitive, with a reorder for each argument that it wants in a layout of its own.
class Call {
 public:
  /// The last argument is the output.
  Call(const dnnl::primitive_desc& description, const std::vector<Argument>& arguments);

  /// `data` holds the address of each argument.
  void run(std::span<std::byte* const> data) const;
  const Layout& wanted(size_t argument) const { return slots_[argument].wanted; }
  /// Only copies an input into the layout that is wanted.
  void pack(size_t argument, std::byte* from, std::byte* to) const;

 private:
  struct Step {
    dnnl::primitive primitive;
    Layout scratchpad;

    void run(std::unordered_map<int, dnnl::memory> arguments) const;
  };
  struct Slot {
    Argument given;
    Layout wanted;
    std::optional<Step> reorder;
  };

  Step main_;
  std::vector<Slot> slots_;
};

/// A Call from the cache of the process. oneDNN's errors come out as an Error that starts with `op`.
class CachedCall {
 public:
  /// `key` tells apart all that `make` can return for this operator.
  CachedCall(std::string_view op, const CacheKey& key, std::function<Call()> make);

  void run(std::span<std::byte* const> data) const;
  // These two hold for the thread count at which it was made.
  const Layout& wanted(size_t argument) const { return call_->wanted(argument); }
  void pack(size_t argument, std::byte* from, std::byte* to) const;

 private:
  std::shared_ptr<const Call> look_up(int threads) const;

  std::string_view op_;
  std::string key_;
  std::function<Call()> make_;
  int threads_;
  std::shared_ptr<const Call> call_;
};

}  // namespace brim::detail::onednn
