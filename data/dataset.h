#pragma once

#include <functional>
#include <string>

#include "brim/framework/tensor.h"
#include "brim/ops/pad.h"

namespace brim::data {

/// Samples that are made when they are asked for. A loader with workers calls `get` from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual Tensors get(int64_t index) const = 0;

 protected:
  Dataset() = default;
  Dataset(const Dataset&) = default;
  Dataset& operator=(const Dataset&) = default;
};

/// The PNG and JPEG files below a folder that has a subfolder for each class. A sample is an image and its label.
class ImageFolder : public Dataset {
 public:
  /// Takes the image as uint8 (3, height, width).
  using Transform = std::function<Tensor(const Tensor&)>;

  explicit ImageFolder(const std::string& root, Transform transform = {});

  int64_t size() const override { return std::ssize(samples_); }
  Tensors get(int64_t index) const override;

  /// The names of the subfolders, sorted. A label is a position among them.
  const std::vector<std::string>& classes() const { return classes_; }
  /// Each file's path and label.
  const std::vector<std::pair<std::string, int64_t>>& samples() const { return samples_; }

 private:
  Transform transform_;
  std::vector<std::string> classes_;
  std::vector<std::pair<std::string, int64_t>> samples_;
};

/// Makes a batch of samples.
using Collate = std::function<Tensors(const std::vector<Tensors>& samples)>;

/// Stacks the first tensors of all samples, then the second, and so on. They must have one shape.
Tensors default_collate(const std::vector<Tensors>& samples);

/// The same for samples of unequal size: each axis is first padded at its end, to the longest.
struct PadCollate {
  PadMode mode = PadMode::constant;
  Scalar value = 0;

  Tensors operator()(const std::vector<Tensors>& samples) const;
  /// For one tensor of each sample.
  Tensor stack(const Tensors& parts) const;
};

enum class PaddingSide : uint8_t { right, left };

struct PadSequenceOptions {
  bool batch_first = false;
  Scalar padding_value = 0;
  PaddingSide padding_side = PaddingSide::right;
};

/// Sequences that differ in their first axis alone, as (longest, batch, ...).
Tensor pad_sequence(const Tensors& sequences, const PadSequenceOptions& options = {});

}  // namespace brim::data
