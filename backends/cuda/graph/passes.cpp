// Beside cuDNN's kernel, a convolution on cuda copies its operands to channels-last and adds its bias. As nodes of
// their own, a weight's copy is made once, and the bias joins whatever follows it in one program.

#include "brim/graph/passes/rewriter.h"
#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail {

void split_cuda_convolutions(Draft& draft) {
  std::unordered_map<ValueId, Tensor> copies;  // a convolution shares them with its gradients
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    const Array& output = graph.layout(node.outputs[0]);
    if (output.device.is_cpu() || !graph.role<cpu::ConvolutionProblem>(&node)) return Tensor();
    const auto operand = [&](int i) {
      Tensor& copy = copies[node.inputs[i]];
      if (!copy.defined()) copy = laid_out(graph.tensor(node.inputs[i]), channels_last_order(output.rank()));
      return copy;
    };
    Tensor result = invoke(*node.op, std::array{operand(0), operand(1)})[0];
    if (node.inputs.size() == 2) return result;
    Shape per_channel(output.rank() - 1, 1);
    per_channel[0] = output.sizes[1];
    return result + reshape(graph.tensor(node.inputs[2]), per_channel);
  });
}

}  // namespace brim::detail
