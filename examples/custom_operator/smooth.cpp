// Checks the operator's gradients, learns the decay of a moving average with it, and exports that model.
#include <cstdio>

#include "recurrence.h"

using namespace brim;

namespace {

Tensor moving_average(const Tensor& x, const Tensor& decay) {
  return example::recurrence(broadcast_to(decay, x.shape()), (1 - decay) * x);
}

struct Smoother : nn::Module {
  Parameter logit = add_parameter("logit", zeros({}));

  Tensor forward(const Tensor& x) const override { return moving_average(x, sigmoid(logit)); }
};

}  // namespace

int main() try {
  extend::register_ops<example::Recurrence>();
  manual_seed(0);
  for (const bool reverse : {false, true}) {
    gradcheck([&](const Tensors& in) { return Tensors{example::recurrence(in[0], in[1], reverse)}; },
              {rand({2, 5}, float64), randn({2, 5}, float64)}, {.order = 2});
  }

  const Smoother net;
  const optim::Adam adam(net.parameters(), {.lr = 0.05});
  const auto step = hybridize([&](const Tensor& x) {
    adam.zero_grad();
    Tensor loss = nn::mse_loss(net(x), moving_average(x, tensor(0.75)));
    loss.backward();
    adam.step();
    return loss;
  });
  for (int i = 0; i < 300; ++i) step(randn({8, 50}));
  std::printf("decay %.3f\n", sigmoid(net.logit).item<double>());

  const Tensor signal = randn({3, 20});
  net.export_to("smooth.brim", randn({1, 4}));
  save_npy("signal.npy", signal);
  save_npy("expected.npy", net(signal).detach());
} catch (const std::exception& error) {
  std::fprintf(stderr, "smooth: %s\n", error.what());
  return 1;
}
