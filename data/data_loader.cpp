#include "brim/data/data_loader.h"

#include <future>

#include "brim/framework/runtime/fork.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/trace/hybrid_cache.h"
#include "brim/ops/autocast.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/random.h"
#include "brim/ops/shape.h"

namespace brim::detail {

struct Batches::Progress {
  struct State {
    Position position;
    uint64_t pass = 0;  // the only one that moves the position, or 0
    std::weak_ptr<const Lease> lease;
  };

  void end_pass() { now = {{now.position.epoch + 1}}; }

  Mutex mutex;
  State now;
  uint64_t passes = 0;
  bool resumes = false;
  /// Where the latest pass was left, if it did not run out.
  std::optional<Position> left;
};

/// Lives as long as the program can go on with a pass.
class Batches::Lease {
 public:
  Lease(std::shared_ptr<Progress> progress, uint64_t pass)
      : progress_(std::move(progress)), pass_(pass), before_(progress_->now) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    const std::lock_guard lock(progress_->mutex);
    Progress::State& now = progress_->now;
    if (now.pass != pass_) return;
    if (now.position.taken > 1) {
      progress_->left = now.position;
      progress_->end_pass();
    } else {
      // A look at the first batch is no epoch, and a pass that it came between goes on.
      now = before_.lease.expired() ? Progress::State{{now.position.epoch}} : before_;
    }
  }

 private:
  std::shared_ptr<Progress> progress_;
  uint64_t pass_;
  Progress::State before_;
};

/// The batches of one pass that threads are making. Its end waits for them.
class Batches::Prefetcher {
 public:
  Prefetcher(Batches loader, Pass pass) : loader_(std::move(loader)), pass_(std::move(pass)) { pass_.lease = nullptr; }

  Tensors get(int64_t index) {
    std::erase_if(coming_, [&](const auto& entry) { return entry.first < index; });
    const auto start = [&](int64_t end) {
      for (int64_t next = index; next < std::min(end, loader_.size()); ++next) {
        if (coming_.contains(next)) continue;
        coming_[next] = std::async(std::launch::async, [this, next] {
          const ThreadLimit alone(1);
          return loader_.load(pass_, next);
        });
      }
    };
    const int64_t workers = loader_.options().num_workers;
    start(index + workers);
    coming_[index].wait();
    start(index + 1 + workers);
    return coming_[index].get();
  }

 private:
  Batches loader_;
  Pass pass_;
  std::map<int64_t, std::shared_future<Tensors>> coming_;
};

Batches::Batches(std::shared_ptr<const data::Dataset> dataset, int64_t samples, const data::DataLoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options), samples_(samples), progress_(std::make_shared<Progress>()) {
  check(options.batch_size > 0, "DataLoader: batch_size must be at least 1, but is {}", options.batch_size);
  check(options.num_workers >= 0 && options.num_workers <= 1024,
        "DataLoader: num_workers must be from 0 to 1024, but is {}", options.num_workers);
}

Batches::Batches(Tensors tensors, const data::DataLoaderOptions& options) : Batches(nullptr, 0, options) {
  check(!options.collate_fn, "DataLoader: collate_fn is for a Dataset, and not for tensors");
  tensors_ = std::move(tensors);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    check(tensors_[i].ndim() > 0, "DataLoader: tensor {} is 0-d, so it has no axis of samples", i);
    const int64_t samples = tensors_[i].size(0);
    check(i == 0 || samples == samples_, "DataLoader: tensor {} has {} samples, but tensor 0 has {}", i, samples,
          samples_);
    samples_ = samples;
  }
}

Batches Batches::sharded(const Shard& shard) const {
  Batches result = *this;
  result.progress_ = std::make_shared<Progress>();
  result.shard_ = shard;
  const std::lock_guard lock(progress_->mutex);
  check(!progress_->resumes, "shard: the loader is about to resume a pass; shard it first, and load the shard");
  result.progress_->now.position.epoch = progress_->now.position.epoch;
  return result;
}

// All shards have as many, so that none waits for a batch that another lacks.
int64_t Batches::own_samples() const {
  return options_.drop_last ? samples_ / shard_.count : divide_up(samples_, shard_.count);
}

Tensor Batches::own_order(const Tensor& order) const {
  if (shard_.count == 1 || samples_ == 0) return order;
  const Tensor places = (arange(own_samples()) * shard_.count + shard_.index) % samples_;
  return order.defined() ? take(order, places, 0) : places;
}

int64_t Batches::size() const {
  return options_.drop_last ? own_samples() / options_.batch_size : divide_up(own_samples(), options_.batch_size);
}

Batches::Pass Batches::begin() const {
  // Kernels and other ranks are waited for outside the lock.
  std::unique_lock lock(progress_->mutex);
  Position position = progress_->now.position;
  if (!std::exchange(progress_->resumes, false)) {
    lock.unlock();
    const auto common = [&](const Tensor& drawn) {
      return shard_.common_order != nullptr ? shard_.common_order(drawn) : drawn;
    };
    Tensor order = options_.shuffle ? common(randperm(samples_)) : Tensor();
    Tensor seed = is_lazy() ? common(randint(0, int64_t{1} << 53, {})) : Tensor();
    lock.lock();
    position = {progress_->now.position.epoch, 0, std::move(order), std::move(seed)};
  }
  const uint64_t number = ++progress_->passes;
  Pass pass{number, position.taken.value_or(0), position.order, std::make_shared<Lease>(progress_, number),
            position.seed};
  progress_->now = {std::move(position), number, pass.lease};
  progress_->left.reset();
  lock.unlock();
  pass.order = own_order(pass.order);
  if (dataset_ && options_.num_workers > 0) pass.prefetcher = std::make_shared<Prefetcher>(*this, pass);
  return pass;
}

std::vector<int64_t> Batches::samples_of(const Pass& pass, int64_t index) const {
  const int64_t first = index * options_.batch_size;
  const int64_t stop = first + std::min(options_.batch_size, own_samples() - first);
  return (pass.order.defined() ? slice(pass.order, 0, first, stop) : arange(first, stop)).to_vector<int64_t>();
}

void Batches::with_sample(int64_t seed, int64_t sample, const std::function<void()>& make) {
  const auto untaped = no_grad();
  const Autocast plain(std::nullopt);
  const EagerScope eager;  // a graph would draw from the generator that it was traced with
  const RandomStream stream(seed, sample);
  make();
}

Tensors Batches::load(const Pass& pass, int64_t index) const {
  Tensors result;
  if (is_lazy()) {
    const auto seed = pass.seed.item<int64_t>();
    std::vector<Tensors> samples;
    for (const int64_t sample : samples_of(pass, index))
      with_sample(seed, sample, [&] { samples.push_back(dataset_->get(sample)); });
    with_sample(seed, -1 - index,
                [&] { result = options_.collate_fn ? options_.collate_fn(samples) : data::default_collate(samples); });
  }
  const int64_t first = index * options_.batch_size;
  const int64_t stop = first + std::min(options_.batch_size, own_samples() - first);
  for (const Tensor& tensor : tensors_) {
    result.push_back(pass.order.defined() ? take(tensor, slice(pass.order, 0, first, stop).to(tensor.device()), 0)
                                          : slice(tensor, 0, first, stop));
  }
  return result;
}

Tensors Batches::batch(const Pass& pass, int64_t index) const {
  check<IndexError>(index < size(), "DataLoader: there is no batch {} among {}", index, size());
  Tensors result = pass.prefetcher ? pass.prefetcher->get(index) : load(pass, index);
  note_taken(pass, index);
  return result;
}

void Batches::note_taken(const Pass& pass, int64_t index) const {
  const std::lock_guard lock(progress_->mutex);
  if (pass.number == progress_->now.pass) progress_->now.position.taken = index + 1;
}

void Batches::reach(const Pass& pass, int64_t index) const {
  const std::lock_guard lock(progress_->mutex);
  if (pass.number != progress_->now.pass) return;
  if (index < size()) {
    progress_->now.position.taken = index;
  } else {
    progress_->end_pass();
  }
}

Batches::Position Batches::position() const {
  const std::lock_guard lock(progress_->mutex);
  return progress_->now.position;
}

Batches Batches::interrupted() const {
  Batches result = *this;
  result.progress_ = std::make_shared<Progress>();
  const std::lock_guard lock(progress_->mutex);
  result.progress_->now.position = progress_->left.value_or(progress_->now.position);
  return result;
}

void Batches::resume_at(Position position) const {
  const std::lock_guard lock(progress_->mutex);
  progress_->resumes = position.taken.has_value();
  progress_->now = {std::move(position)};
  progress_->left.reset();
}

}  // namespace brim::detail
