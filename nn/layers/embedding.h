#pragma once

#include <optional>

#include "brim/nn/module.h"

namespace brim::nn {

struct EmbeddingOptions {
  /// A row that gets no gradient, and that a new layer fills with zeros. It may count from the end.
  std::optional<int64_t> padding_idx;
};

/// The rows of `weight` that `indices` names, along a new last axis. An index outside [0, rows) is an IndexError.
Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});

class Embedding : public Module {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {});

  Parameter weight() const { return find_parameter("weight"); }

  Tensor forward(const Tensor& indices) const override;
  std::string extra_repr() const override;

 private:
  EmbeddingOptions options_;
};

}  // namespace brim::nn
