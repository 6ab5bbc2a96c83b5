#pragma once

#include "brim/nn/module.h"

// Lengths and angles of vectors of features.
namespace brim::nn {

struct NormalizeOptions {
  double p = 2;
  int64_t dim = 1;
  /// The least length to divide by.
  double eps = 1e-12;
};

/// Each vector along `dim` over its length.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  int64_t dim = 1;
  double eps = 1e-8;
};

/// The cosine of the angle between vectors. The two broadcast.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options = {});

/// 1 at each label on a new last axis, and 0 elsewhere, as int64. By default there are as many classes as needed.
Tensor one_hot(const Tensor& labels, const Dim& num_classes = -1);

}  // namespace brim::nn
