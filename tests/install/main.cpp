#include <brim/brim.h>

#include <iostream>

// Linked statically, this is set up before the library's own static variables.
const brim::Tensor numbers = brim::cumsum(brim::ones({4})).reshape({2, 2});

int main(int argc, char** argv) try {
  if (argc > 1) brim::load_plugin(argv[1]);
  const brim::Tensor x = brim::Parameter(numbers);
  // By name, as a model file calls it, so nothing here makes the linker keep the operator.
  brim::invoke("matmul", {x, x})[0].sum().backward();
  if (x.grad().to_vector<float>() != std::vector<float>{7, 11, 9, 13}) {
    std::cerr << "the gradient is " << x.grad() << '\n';
    return 1;
  }
  for (const std::string& name : brim::list_ops()) std::cout << name << '\n';
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
