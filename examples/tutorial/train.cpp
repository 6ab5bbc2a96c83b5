#include <iostream>

#include "denoiser.h"

using namespace tutorial;

int main() {
  manual_seed(0);
  Denoiser net;
  optim::Adam adam(net.parameters(), {.lr = 3e-3});
  net.hybridize();

  for (int step = 0; step <= 600; ++step) {
    const auto [clean, noisy] = pictures(16, 32, 32);
    adam.zero_grad();
    const Tensor loss = nn::mse_loss(net(noisy), clean);
    loss.backward();
    adam.step();
    if (step % 200 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }

  const auto [clean, noisy] = pictures(1, 128, 192);
  check_consistency(net, pictures(2, 16, 16)[1]);
  net.export_to("denoiser.brim", noisy);
  data::write_image("noisy.png", squeeze(noisy, 0));
  data::write_image("clean.png", squeeze(clean, 0));
}
