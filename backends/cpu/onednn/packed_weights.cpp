// oneDNN reads a weight in a layout of its own. For one that seldom changes, that copy becomes a node, to be hoisted.

#include "brim/backends/cpu/onednn/convolution.h"
#include "brim/backends/cpu/passes/passes.h"

namespace brim::detail::cpu {
namespace {

/// A kernel that is set up already, for arguments of these sizes and any strides.
struct LibraryStep {
  static constexpr Traits traits{.max_inputs = 3};

  std::string_view name;
  Array output;
  Kernel kernel;
  std::string layout = {};
  bool is_convolution = false;

  Attributes attributes() { return {{"layout", &layout}}; }
  Outputs infer(Arrays /*inputs*/) const { return {output}; }
  Kernel prepare(Arrays /*inputs*/, Arrays /*outputs*/) const { return kernel; }
  Capabilities capabilities(Arrays /*inputs*/) const { return {.prefers_channels_last = is_convolution}; }
};

}  // namespace

void pack_library_weights(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (node.inputs.size() < 2) return Tensor();
    const Array& output = graph.layout(node.outputs[0]);
    const auto problem = graph.capabilities(&node).convolution;
    if (!problem || problem->unknown == ConvolutionProblem::weight || !output.device.is_cpu() ||
        !graph.is_invariant(node.inputs[1]) || graph.is_invariant(node.outputs[0])) {
      return Tensor();
    }
    const auto packed =
        onednn::prepare_packed_convolution(node.op->name(), *problem, graph.layouts(node.inputs), output);
    if (!packed) return Tensor();
    Tensors inputs = graph.tensors(node.inputs);
    const Array bytes = dense_array("pack", uint8, {}, {packed->bytes});
    inputs[1] = call(LibraryStep{"pack_library_weight", bytes, packed->pack, packed->layout}, {inputs[1]});
    return call_all(LibraryStep{"library_convolution", output, packed->convolve, packed->layout, true}, inputs)[0];
  });
}

}  // namespace brim::detail::cpu
