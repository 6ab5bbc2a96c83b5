#pragma once

#include "brim/graph/control/operators.h"
#include "brim/graph/runtime/repetition.h"
#include "brim/graph/runtime/runner.h"

// Inferring and running the body of a loop or a branch.
namespace brim::detail {

using Layouts = std::vector<Array>;

Layouts layouts_from(Arrays inputs, int first = 0);

/// The body's outputs. Its first `carries` must be as its inputs are.
Layouts infer_body(std::string_view op, const Subgraph& body, const Layouts& inputs, const Shape& sizes,
                   int64_t carries = 0);
/// Nothing if the body refuses these sizes. That is an error only if it runs, which its condition may prevent.
std::optional<Layouts> infer_guarded_body(std::string_view op, const Subgraph& body, const Layouts& inputs,
                                          const Shape& sizes, int64_t carries = 0);

/// Nothing if it refuses these sizes, or needs a plan for each of several.
std::optional<Dataflow> specialize_body(const Dataflow& body, const Layouts& inputs, const Shape& sizes);

/// The count of rows that a scan's xs have in common.
int64_t length_of(std::span<const Array> sequences);

/// Refuses a carry whose dtype or shape has changed.
void require_same_form(std::string_view op, size_t index, const Array& before, const Array& after);
/// Refuses an output whose size stays unknown though those of the inputs are known.
void require_fixed_sizes(std::string_view op, Arrays inputs, const Shape& sizes, const Outputs& outputs);
void require_flag(std::string_view op, const Array& flag);
bool is_true(const Tensor& flag);

/// `copy_array` for a result, whose shape only a run can tell.
void store_result(std::string_view op, const Tensor& result, const Array& output);

/// A body that is set up for the layouts of its inputs. Thread-safe.
class BodyPlan {
 public:
  /// The first `carries` inputs are replaced by the first outputs at each step. Those from `first_capture` on stay.
  BodyPlan(std::string_view op, const Dataflow& body, Layouts inputs, const HoldsBodies& holder, size_t carries,
           size_t first_capture);

  /// True if its kernels are all on one device that is not the CPU, and depend on nothing that the CPU holds.
  bool needs_no_host() const { return needs_no_host_; }

  /// One run of the loop.
  class Loop {
   public:
    /// `arrays` are the operator's, which may have any strides where they are carries.
    Loop(const BodyPlan& plan, const Layouts& arrays);

    /// Moves the carries on, and returns the other outputs. A carry that nothing else holds may change in place.
    Tensors step();

    /// Has the three calls below take a faster way, if that serves this body. `step` is then not for use.
    void repeat_in_one_frame();
    /// For an input that is no carry.
    void move_input(size_t index, std::byte* data);
    /// `step`, which writes those outputs to `places`.
    void step_into(std::span<const Array> places);
    Tensor carry(size_t index) const { return repetition_ ? share(repetition_->carry(index), nullptr) : inputs[index]; }

    Tensors inputs;

   private:
    const BodyPlan& plan_;
    std::optional<Tensors> invariants_;
    std::optional<Repetition> repetition_;
  };

 private:
  Tensor as_carry(size_t index, Tensor value) const;

  std::string_view op_;
  Layouts layouts_;
  size_t carries_;
  Tensors sizes_;
  bool needs_no_host_ = false;
  // A body that takes sizes from data needs a plan for each of them. One that refuses its sizes says so if it runs.
  std::optional<Plan> plan_;
  std::optional<Runner> runner_;
};

}  // namespace brim::detail
