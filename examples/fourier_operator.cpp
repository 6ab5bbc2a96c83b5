// A Fourier neural operator that learns to solve -u'' = pi^2 f on [0, 1], with u = 0 at both ends.
// A Fourier transform joins the ends, so the domain is padded first. It trains on 64 points, and serves finer grids
// too.
#include <brim/brim.h>

#include <complex>
#include <cstdio>
#include <numbers>

using namespace brim;

namespace {

constexpr int64_t width = 16;
constexpr int64_t modes = 8;

/// The centres of so many cells.
Tensor grid(const Dim& points) { return (arange(points) + 0.5) / points; }

/// Sums of sines as (32, points), and the solutions, in which the kth sine is smaller by k^2.
std::pair<Tensor, Tensor> random_problems(int64_t points) {
  const Tensor k = arange(1, 7);
  const Tensor sines = sin(std::numbers::pi * outer(k, grid(points)));
  const Tensor amplitudes = randn({32, 6});
  return {matmul(amplitudes, sines), matmul(amplitudes / square(k), sines)};
}

/// On (batch, points, width): a linear layer for each of the lowest frequencies, beside one for each point.
struct FourierLayer : nn::Module {
  Parameter weight = add_parameter("weight", randn({2, modes, width, width}) / width);
  nn::Linear local = add_module("local", nn::Linear(width, width));

  Tensor forward(const Tensor& x) const override {
    const Tensor lowest = slice(fft::rfft(x, {}, 1), 1, 0, modes);
    const Tensor mixed =
        einsum("bki,kio->bko", {lowest, index(weight, {0}) + index(weight, {1}) * std::complex(0.0, 1.0)});
    return nn::gelu(fft::irfft(mixed, x.size(1), 1) + local(x));
  }
};

struct Operator : nn::Module {
  nn::Linear lift = add_module("lift", nn::Linear(2, width));
  nn::Sequential layers = add_module("layers", nn::Sequential{FourierLayer(), FourierLayer(), nn::Linear(width, 1)});

  Tensor forward(const Tensor& f) const override {
    const Dim points = f.size(1);
    const Tensor lifted = lift(stack({f, broadcast_to(grid(points), f.shape())}, -1));
    const Tensor padded = pad(lifted, PadWidths::by_axis({{1, {0, points / 4}}}));
    return squeeze(slice(layers(padded), 1, 0, points), -1);
  }
};

Tensor relative_error(const Tensor& found, const Tensor& truth) {
  return linalg::norm(found - truth) / linalg::norm(truth);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: fourier_operator MODEL.brim");
  manual_seed(0);
  const Operator net;
  const optim::Adam adam(net.parameters());
  constexpr int64_t steps = 1000;
  const optim::lr_scheduler::OneCycleLR schedule(adam, 1e-2, {.total_steps = steps});
  const auto step = hybridize([&](const Tensor& f, const Tensor& u) {
    relative_error(net(f), u).backward();
    adam.step();
    adam.zero_grad();
    schedule.step();
  });
  for (int64_t i = 0; i < steps; ++i) std::apply(step, random_problems(64));

  for (const int64_t points : {64, 256}) {
    const auto [f, u] = random_problems(points);
    std::printf("%ld points: error %.1f%%\n", points, 100 * relative_error(net(f), u).item<double>());
  }
  net.export_to(argv[1], zeros({2, 64}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fourier_operator: %s\n", error.what());
  return 1;
}
