#include "brim/distributed/exchange.h"

#include <mutex>
#include <numeric>

#include "brim/distributed/job.h"
#include "brim/framework/backend.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"

namespace brim::detail {
namespace {

/// Large enough to hide the cost of a message, and it bounds the memory for staging.
constexpr int64_t bucket_bytes = int64_t{16} << 20U;

/// Guards the job and the pinned memory.
std::mutex exchange_mutex;

/// Pinning is slow, so the memory is kept.
std::byte* pinned_memory(Device device, int64_t bytes) {
  static auto* memory = new std::shared_ptr<std::byte>;  // never destroyed: the driver may have gone by then
  static int64_t capacity = 0;
  if (bytes > capacity) {
    *memory = backend_of(device).allocate_pinned(bytes);
    capacity = bytes;
  }
  return memory->get();
}

/// Exchanges one bucket: tensors of one dtype and device, as one message.
///
/// Its first input and output are a count of the exchanges, which lives in a cell. So each depends on the one before,
/// and no pass can reorder, merge, fold, hoist or drop one. It is not registered, so no file can hold it.
struct Exchange {
  static constexpr std::string_view name = "exchange";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};
  std::string call;
  Outcome outcome = Outcome::first;
  std::vector<std::string> names;
  bool is_last = true;

  static Outputs infer(Arrays inputs) {
    Outputs outputs;
    for (const Array* input : inputs) outputs.push_back(broadcast_layout(name, Arrays::List{input}, input->dtype));
    return outputs;
  }

  void run(Arrays inputs, Arrays outputs) const {
    std::string description = call;
    for (int i = 1; i < inputs.size(); ++i) description += text("\n{}, {}", names[i - 1], inputs[i]);
    if (!is_last) description += "\nfurther tensors";

    const Array& sample = inputs[inputs.size() - 1];
    const DType dtype = outcome == Outcome::mean ? compute_dtype(sample.dtype) : sample.dtype;
    int64_t count = 0;
    for (int i = 1; i < inputs.size(); ++i) count += inputs[i].count();
    const Tensor bucket = allocate(dense_array(name, dtype, sample.device, {count}));
    // Row-major, since the ranks' own layouts may differ.
    std::vector<Array> places;
    std::byte* next = array_of(bucket).data;
    for (int i = 1; i < inputs.size(); ++i) {
      Array& place = places.emplace_back(dense_array(name, dtype, sample.device, inputs[i].sizes));
      place.data = std::exchange(next, next + place.bytes());
      copy_array(inputs[i], place);
    }
    run_long([&] { send(description, array_of(bucket)); });
    for (int i = 1; i < outputs.size(); ++i) copy_array(places[i - 1], outputs[i]);
    *outputs[0].as<double>() = *inputs[0].as<double>() + 1;
  }

  /// Whatever may fail on one rank alone comes before the meeting, so that the ranks stay in step.
  void send(const std::string& description, const Array& bucket) const {
    const std::lock_guard lock(exchange_mutex);
    const bool is_staged = !bucket.device.is_cpu() && bucket.count() > 0;
    const std::span<std::byte> host(is_staged ? pinned_memory(bucket.device, bucket.bytes()) : bucket.data,
                                    bucket.bytes());
    if (is_staged) backend_of(bucket.device).copy_to_host(host.data(), bucket.data, host.size());
    job().meet(description);
    outcome == Outcome::mean ? average(host, real_dtype(bucket.dtype)) : job().broadcast(host);
    if (is_staged) backend_of(bucket.device).copy_to_device(bucket.data, host.data(), host.size());
  }

  /// Divides first, so that the sum cannot overflow.
  static void average(std::span<std::byte> data, DType dtype) {
    if (data.empty()) return;
    Array numbers = dense_array(name, dtype, Device(), {std::ssize(data) / item_size(dtype)});
    numbers.data = data.data();
    Program share;
    share.store(share.load(0, dtype) / share.constant(job().size(), dtype));
    run_program(share, Arrays::List{&numbers}, Arrays::List{&numbers});
    job().sum(data, dtype);
  }
};

/// Floating, so that no trace computes it in order to find a size.
const Tensor& exchange_count() {
  static const Buffer count = [] {
    const TracerScope untraced(nullptr);
    return Buffer(scalar_tensor(0, float64));
  }();
  return count;
}

/// The positions of each bucket's values. There is always one bucket, so that a rank with no values meets the others.
std::vector<std::vector<size_t>> buckets_of(const nn::Named<Tensor>& values) {
  const auto kind = [&](size_t i) { return std::pair(values[i].second.dtype(), values[i].second.device().index()); };
  std::vector<size_t> positions(values.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, {}, kind);

  std::vector<std::vector<size_t>> buckets(1);
  int64_t filled = 0;
  for (const size_t position : positions) {
    const Array& array = array_of(values[position].second);
    const int64_t bytes = std::max<int64_t>(element_count(Exchange::name, array.sizes), 0) * item_size(array.dtype);
    if (!buckets.back().empty() && (kind(position) != kind(buckets.back()[0]) || filled + bytes > bucket_bytes)) {
      buckets.emplace_back();
      filled = 0;
    }
    buckets.back().push_back(position);
    filled += bytes;
  }
  return buckets;
}

}  // namespace

Tensors exchange(const std::string& call, Outcome outcome, const nn::Named<Tensor>& values) {
  Tensors results(values.size());
  const std::vector<std::vector<size_t>> buckets = buckets_of(values);
  for (const std::vector<size_t>& bucket : buckets) {
    Exchange op{call, outcome, {}, &bucket == &buckets.back()};
    Tensors inputs{exchange_count()};
    for (const size_t position : bucket) {
      op.names.push_back(values[position].first);
      inputs.push_back(values[position].second);
    }
    const Tensors outputs = call_all(std::move(op), inputs);
    exchange_count().assign(outputs[0]);
    for (size_t i = 0; i < bucket.size(); ++i) results[bucket[i]] = outputs[i + 1];
  }
  return results;
}

}  // namespace brim::detail
