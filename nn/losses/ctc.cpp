// An alignment walks through the target's labels with a blank around each. At each step it stays, moves on by one, or
// skips a blank between two different labels. A scan adds up the probabilities of all ways to each of those states.

#include <cmath>

#include "brim/graph/control.h"
#include "brim/nn/losses/loss_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/indexing.h"
#include "brim/ops/pad.h"

namespace brim::nn {
namespace {

/// The logarithm of 0. With an infinite one, the gradients would be NaN.
constexpr double impossible = -1e30;

/// (batch, length), from targets that stand one after another.
Tensor as_rows(const Tensor& joined, const Tensor& lengths) {
  const Tensor starts = detail::checked(cumsum(lengths) - lengths, sum(lengths) == joined.size(0),
                                        "ctc_loss: target_lengths must add up to the length of the joined targets");
  const Tensor places = expand_dims(starts, 1) + arange(Dim(max(brim::pad(lengths, {0, 1}))), int64, joined.device());
  return take(joined, minimum(places, joined.size(0) - 1));
}

/// Each state's entry moved on by `count` states.
Tensor moved_on(const Tensor& x, int64_t count, const Scalar& fill) {
  return slice(brim::pad(x, {{0, 0}, {count, 0}}, {.constant_values = fill}), 1, 0, x.size(1));
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossOptions& options) {
  check(is_floating(log_probs.dtype()) && (log_probs.ndim() == 2 || log_probs.ndim() == 3),
        "ctc_loss: log_probs must be floating and (time, batch, classes), but is {}", detail::array_of(log_probs));
  check<TypeError>(
      is_integer(targets.dtype()) && is_integer(input_lengths.dtype()) && is_integer(target_lengths.dtype()),
      "ctc_loss: the targets and the lengths must be integers");
  const detail::TracerScope scope(log_probs);
  const Device device = log_probs.device();
  const bool is_batched = log_probs.ndim() == 3;
  const Tensor logs = detail::widened(is_batched ? log_probs : expand_dims(log_probs, 1));
  const Dim batch = logs.size(1);
  const Tensor steps = flatten(input_lengths).astype(int64).to(device);
  const Tensor lengths = flatten(target_lengths).astype(int64).to(device);
  Tensor rows = targets.astype(int64).to(device);
  if (rows.ndim() == 1) rows = is_batched ? as_rows(rows, lengths) : expand_dims(rows, 0);
  detail::require_shape("ctc_loss", "input_lengths", steps, {batch.hint()});
  detail::require_shape("ctc_loss", "target_lengths", lengths, {batch.hint()});
  detail::require_shape("ctc_loss", "targets", rows, {batch.hint(), any_size});

  const Tensor is_used = arange(rows.size(1), int64, device) < expand_dims(lengths, 1);
  rows = detail::checked(rows, (steps >= 0) & (steps <= logs.size(0)) & (lengths >= 0) & (lengths <= rows.size(1)),
                         "ctc_loss: a length is negative, or longer than its tensor");
  rows = detail::checked(where(is_used, rows, options.blank),
                         ~is_used | ((rows >= 0) & (rows < logs.size(2)) & (rows != options.blank)),
                         "ctc_loss: a target is the blank, or no class");
  const Tensor states = brim::pad(flatten(stack({full_like(rows, options.blank), rows}, 2), 1), {{0, 0}, {0, 1}},
                                  {.constant_values = options.blank});
  const Tensor may_skip = states != moved_on(states, 2, options.blank);
  const Tensor is_running = expand_dims(expand_dims(arange(logs.size(0), int64, device), 1) < steps, 2);
  const Tensor emitted =
      where(is_running,
            clip(detail::take_labels(logs, expand_dims(states, 0), 2, detail::CalledFrom::itself), impossible, {}), 0);

  const auto step = [&](const Tensor& before, const std::pair<Tensor, Tensor>& row) {
    const Tensor skipped = where(may_skip, moved_on(before, 2, impossible), impossible);
    const Tensor after = logaddexp(logaddexp(before, moved_on(before, 1, impossible)), skipped) + row.first;
    return std::pair(where(row.second, clip(after, impossible, {}), before), Tensor());
  };
  const Tensor start =
      where(arange(states.size(1), int64, device) == 0, zeros(states.shape(), logs.dtype(), device), impossible);
  const Tensor last = scan(step, start, std::pair(emitted, is_running)).first;
  const Tensor ends = logaddexp(last, moved_on(last, 1, impossible));
  const Tensor found = -flatten(take_along_axis(ends, expand_dims(2 * lengths, 1), 1));
  Tensor losses = where(found > -impossible / 2, options.zero_infinity ? 0 : INFINITY, found);
  if (options.reduction == Reduction::mean) losses = losses / maximum(lengths, 1);
  return detail::reduce_losses(is_batched ? losses : squeeze(losses, 0), options.reduction)
      .astype(detail::loss_dtype(log_probs.dtype()));
}

template class Loss<CTCLossOptions, ctc_loss>;

BRIM_AT_STARTUP {
  detail::publish_loss<CTCLoss, CTCLossOptions>(
      "CTCLoss", "ctc_loss", ctc_loss, "log_probs, targets, input_lengths, target_lengths", "",
      "The negated log-probability of all the alignments of each target, for (time, batch, classes).");
}

}  // namespace brim::nn
