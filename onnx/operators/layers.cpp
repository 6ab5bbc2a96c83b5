// Matrix products, dropout and losses.

#include "brim/nn/layers/linear.h"
#include "brim/nn/loss.h"
#include "brim/onnx/interpreter.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/linalg.h"
#include "brim/ops/matmul.h"
#include "brim/ops/random.h"
#include "brim/ops/softmax.h"

namespace brim::detail::onnx {
namespace {

Tensor matrix_product(const Call& c) {
  const std::optional<IntegerFactors> codes = c[1].ndim() == 2 ? IntegerFactors::of(c, 1) : std::nullopt;
  return codes ? matmul(codes->x, codes->weight) * codes->scale : matmul(c[0], c[1]);
}

Tensor gemm(const Call& c) {
  const std::optional<IntegerFactors> codes = IntegerFactors::of(c, c.flag("transB") ? 0 : 1);
  const Tensor a = codes ? codes->x : c[0];
  const Tensor b = codes ? codes->weight : c[1];
  const Tensor rows = c.flag("transA") && a.ndim() > 1 ? swapaxes(a, -1, -2) : a;
  Tensor y = c.flag("transB") ? nn::linear(rows, b) : matmul(rows, b);
  if (codes) y = y * codes->scale;
  if (const double alpha = c.number("alpha", 1); alpha != 1) y = (y * alpha).astype(y.dtype());
  const double beta = c.number("beta", 1);
  return !c.has(2) || beta == 0 ? y : y + (beta == 1 ? c[2] : c[2] * beta).astype(y.dtype());
}

Tensor einstein_sum(const Call& c) {
  std::string equation = c.attribute("equation", Attribute::word).strings[0];
  std::erase(equation, ' ');
  return einsum(equation, c.tensors()).astype(c[0].dtype());
}

Tensor grouped_product(const Call& c) {
  require_rank(c[0], 2, 2);
  const Tensor weights = take(c.flag("transB") ? swapaxes(c[1], 1, 2) : c[1], c[2]);
  const Tensor y = squeeze(matmul(expand_dims(c[0], {1, 2}), weights), Axes(2));
  return c.has(3) ? y + take(c[3], c[2]) : y;
}

Tensors dropout(const Call& c) {
  const Tensor x = c[0];
  const bool is_training = c.node.follows_mode ? c.interpreter.is_training
                           : c.has(2)          ? c.size(2) != 0
                                               : c.node.opset < 7 && !c.flag("is_test");
  const Value ratio = c.has(1) ? c.value(1) : Value::fixed(scalar_tensor(c.number("ratio", 0.5), float32));
  const DType mask = c.node.opset < 10 ? x.dtype() : bool_;
  if (!is_training || (ratio.is_readable() &&
                       std::ranges::all_of(ratio.numbers(), [](const Scalar& p) { return p.to<double>() == 0; })))
    return {x, c.wants(1) ? broadcast_to(ones({}, mask, c.device()), x.shape()) : Tensor()};
  refuse_seed(c);
  const Tensor rate = ratio.tensor().to(c.device());
  const Tensor stays = rand(x.shape(), float32, c.device()) >= rate;
  return {where(stays, x / where(rate < 1, 1 - rate, 1), 0).astype(x.dtype()), stays.astype(mask)};
}

Tensor negative_likelihood(const Call& c, const Tensor& logs) {
  // No label is this, and `nll_loss` has no way to ignore none.
  constexpr int64_t no_label = -(int64_t{1} << 62);
  const std::string name = c.choice("reduction", "mean sum none");
  const nn::Reduction reduction = name == "mean"  ? nn::Reduction::mean
                                  : name == "sum" ? nn::Reduction::sum
                                                  : nn::Reduction::none;
  return nn::nll_loss(logs, c[1], {c[2], c.integer("ignore_index", no_label), reduction});
}

Tensors cross_entropy(const Call& c) {
  const Tensor logs = log_softmax(c[0], 1);
  return {negative_likelihood(c, logs), logs};
}

}  // namespace

BRIM_AT_STARTUP {
  imports("MatMul", "tt", "", matrix_product);
  imports("Gemm", "ttT", "alpha beta broadcast transA transB", gemm);
  imports("Einsum", "t*", "equation", einstein_sum);
  imports("GroupedMatMul", "tttT", "transB", grouped_product);
  imports("Det", "t", "", [](const Call& c) { return linalg::det(widened(c[0])).astype(c[0].dtype()); });
  imports("Dropout", "tSS", "is_test ratio seed", dropout);
  imports("NegativeLogLikelihoodLoss", "ttS", "ignore_index reduction",
          [](const Call& c) { return negative_likelihood(c, c[0]); });
  imports("SoftmaxCrossEntropyLoss", "ttS", "ignore_index reduction", cross_entropy);
}

}  // namespace brim::detail::onnx
