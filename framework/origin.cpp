#include "brim/framework/origin.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "brim/framework/op.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

std::string (*module_path_hook)() = [] { return std::string(); };
std::string (*source_line_hook)() = [] { return std::string(); };
thread_local const Origin* earlier_origin = nullptr;
thread_local bool is_detecting = false;

template <class Test>
bool any_element(const Tensor& x, const Test& test) {
  if (!is_inexact(x.dtype())) return false;
  const Tensor wide = x.readable(is_complex(x.dtype()) ? complex128 : float64);
  const auto* first = array_of(wide).as<const double>();
  return std::any_of(first, first + array_of(wide).bytes() / item_size(float64), test);
}

bool has_nan(const Tensor& x) {
  return any_element(x, [](double value) { return std::isnan(value); });
}

bool has_infinity(const Tensor& x) {
  return any_element(x, [](double value) { return std::isinf(value); });
}

/// An error from a body keeps the innermost place.
template <class E>
[[noreturn]] void throw_at(const E& error, const Origin& origin) {
  if (!origin || error.has_origin) throw E(error);
  E located(text("{} (at {})", error.what(), *origin));
  located.has_origin = true;
  throw E(located);
}

}  // namespace

Origin current_origin() {
  if (earlier_origin != nullptr) return *earlier_origin;
  const std::string path = module_path_hook();
  const std::string line = source_line_hook();
  std::string found = path + (path.empty() || line.empty() ? "" : ", ") + line;
  if (found.empty()) return nullptr;
  thread_local Origin last;  // which a line's operators share
  if (!last || *last != found) last = std::make_shared<const std::string>(std::move(found));
  return last;
}

void set_module_path_hook(std::string (*hook)()) { module_path_hook = hook; }

void set_source_line_hook(std::string (*hook)()) { source_line_hook = hook; }

OriginScope::OriginScope(const Origin& origin) : previous_(std::exchange(earlier_origin, &origin)) {}

OriginScope::~OriginScope() { earlier_origin = previous_; }

void rethrow_at(const Origin& origin) {
  if (!origin) throw;
  try {
    throw;
  } catch (const GuardError&) {
    throw;
  } catch (const IndexError& error) {
    throw_at(error, origin);
  } catch (const TypeError& error) {
    throw_at(error, origin);
  } catch (const ValueError& error) {
    throw_at(error, origin);
  }
}

bool detects_anomalies() { return is_detecting; }

bool set_detects_anomalies(bool detects) { return std::exchange(is_detecting, detects); }

void require_no_anomaly(const Op& op, std::span<const Tensor> inputs, const Tensors& outputs) {
  const bool is_nan = std::ranges::any_of(outputs, has_nan);
  // A mask of -inf is meant, and so is what follows from it.
  if (!is_nan &&
      (inputs.empty() || std::ranges::none_of(outputs, has_infinity) || std::ranges::any_of(inputs, has_infinity)))
    return;
  const std::string what =
      text("detect_anomaly: {} {} {}", op.name(), is_nan && std::ranges::any_of(inputs, has_nan) ? "was given" : "made",
           is_nan ? "a NaN" : "an infinity");
  // A replay adds the origin of its node to any error.
  throw_at(ValueError(what), earlier_origin == nullptr ? current_origin() : nullptr);
}

}  // namespace brim::detail
