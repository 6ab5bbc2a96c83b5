#include "brim/nn/layers/embedding.h"

#include "brim/nn/support/layer_support.h"
#include "brim/nn/support/quantized_weight.h"
#include "brim/ops/indexing.h"
#include "brim/ops/random.h"

namespace brim::nn {
namespace {

/// Counted from the start, or -1 if there is none.
int64_t padding_row(const EmbeddingOptions& options, int64_t rows) {
  if (!options.padding_idx) return -1;
  const int64_t row = *options.padding_idx;
  check(rows != any_size && row >= -rows && row < rows, "embedding: padding_idx {} is out of range for {} rows", row,
        rows);
  return row < 0 ? row + rows : row;
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options) {
  const detail::TracerScope scope(indices);
  const Ints& sizes = detail::size_hints(weight);
  check(sizes.size() == 2, "embedding: the weight must be (num_embeddings, embedding_dim), but has shape {}", sizes);
  Shape shape = indices.shape();
  shape.push_back(weight.size(1));
  return reshape(detail::take_rows(weight, reshape(indices, {indices.numel()}), padding_row(options, sizes[0])), shape);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : options_(options) {
  check(num_embeddings >= 0 && embedding_dim >= 0, "Embedding: the sizes must be at least 0, but are {} and {}",
        num_embeddings, embedding_dim);
  const int64_t row = padding_row(options, num_embeddings);
  Tensor values = randn({num_embeddings, embedding_dim});
  if (row >= 0) values[row] = 0;
  add_parameter("weight", values);
}

Tensor Embedding::forward(const Tensor& indices) const {
  if (const Parameter table = weight(); table.defined()) return embedding(indices, table, options_);
  const detail::TracerScope scope(indices);
  const detail::QuantizedMatrix matrix = detail::quantized_weight(*this);
  Shape shape = indices.shape();
  shape.push_back(matrix.columns.size(1));
  return reshape(detail::dequantize_rows(matrix, reshape(indices, {indices.numel()})), shape);
}

std::string Embedding::extra_repr() const {
  const Ints sizes = detail::weight_sizes(*this);
  return detail::arguments_text(sizes[0], sizes[1], options_);
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functional, "embedding", "input, weight", embedding,
          "The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.");
  publish_layer<Embedding, int64_t, int64_t, EmbeddingOptions>(
      "Embedding", "num_embeddings, embedding_dim, padding_idx, *",
      "A table of vectors, looked up by index. Row `padding_idx` starts as zeros and gets no gradient.")
      .base = "TableLayer";
}

}  // namespace brim::nn
