#include "brim/optim/averaged_model.h"

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/ops/creation.h"
#include "brim/optim/support.h"

namespace brim::detail {

void update_average(const nn::Module& average, const nn::Module& model, const Tensor& count,
                    const optim::AveragingOptions& options) {
  check(!options.decay || (*options.decay >= 0 && *options.decay <= 1), "AveragedModel: decay must be between 0 and 1");
  Tensors own = average.parameters();
  Tensors given = model.parameters();
  const size_t parameters = own.size();
  for (const Tensor& buffer : average.buffers()) own.push_back(buffer);
  for (const Tensor& buffer : model.buffers()) given.push_back(buffer);
  check(std::ranges::equal(own, given, {}, &Tensor::sizes, &Tensor::sizes),
        "AveragedModel: the model has other parameters or buffers than the one that was copied");
  const auto untaped = no_grad();
  Cells written = cells_of(own);
  written.push_back(count.impl().cell.get());
  const CellLock lock(std::move(written), cells_of(given));
  const Tensor share = options.decay ? full({}, 1 - *options.decay, float64) : 1 / (count.astype(float64) + 1);
  for (size_t i = 0; i < own.size(); ++i) {
    const bool is_averaged = (i < parameters || options.use_buffers) && is_inexact(own[i].dtype());
    const Tensor before = own[i].astype(compute_dtype(own[i].dtype()));
    const Tensor now = given[i].to(before.device());
    own[i].assign(is_averaged ? where(count == 0, now, before + (now - before) * factor_for(before, share)) : now);
  }
  count.assign(count + 1);
}

}  // namespace brim::detail
