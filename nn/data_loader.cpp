#include "brim/nn/data_loader.h"

#include "brim/framework/check.h"
#include "brim/ops/indexing.h"
#include "brim/ops/random.h"
#include "brim/ops/shape.h"

namespace brim::detail {

Batches::Batches(Tensors tensors, const data::DataLoaderOptions& options)
    : tensors_(std::move(tensors)), options_(options) {
  check(options.batch_size > 0, "DataLoader: batch_size must be at least 1, but is {}", options.batch_size);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    check(tensors_[i].ndim() > 0, "DataLoader: tensor {} is 0-d, so it has no axis of samples", i);
    const int64_t samples = tensors_[i].size(0);
    check(i == 0 || samples == samples_, "DataLoader: tensor {} has {} samples, but tensor 0 has {}", i, samples,
          samples_);
    samples_ = samples;
  }
}

int64_t Batches::size() const {
  return options_.drop_last ? samples_ / options_.batch_size : divide_up(samples_, options_.batch_size);
}

Tensor Batches::draw_order() const { return options_.shuffle ? randperm(samples_) : Tensor(); }

Tensors Batches::batch(int64_t index, const Tensor& order) const {
  check<IndexError>(index < size(), "DataLoader: there is no batch {} among {}", index, size());
  const int64_t first = index * options_.batch_size;
  const int64_t stop = first + std::min(options_.batch_size, samples_ - first);
  Tensors result;
  for (const Tensor& tensor : tensors_) {
    result.push_back(order.defined() ? take(tensor, slice(order, 0, first, stop).to(tensor.device()), 0)
                                     : slice(tensor, 0, first, stop));
  }
  return result;
}

}  // namespace brim::detail
