#include <brim/brim.h>

#include <iostream>

int main() {
  const brim::Tensor x = brim::tensor({{1.0, 2.0}, {3.0, 4.0}}).requires_grad_();
  // By name, as a model file calls it, so nothing here makes the linker keep the operator.
  brim::invoke("matmul", {x, x})[0].sum().backward();
  if (x.grad().to_vector<float>() != std::vector<float>{7, 11, 9, 13}) {
    std::cerr << "the gradient is " << x.grad() << '\n';
    return 1;
  }
  for (const std::string& name : brim::list_ops()) std::cout << name << '\n';
}
