// Learns to tell which keywords a sound holds, and in what order, without being told when they come.
// A keyword here is two tones, one after the other. The exported file takes raw samples, of any length.
#include <brim/brim.h>

#include <cstdio>
#include <numbers>

using namespace brim;

namespace {

constexpr int64_t keywords = 4;  // numbered from 1, since 0 is CTC's blank
constexpr int64_t tone_length = 256;
constexpr int64_t frame = 128;
constexpr int64_t batch = 32;

/// (batch, samples): each keyword and a pause, at a random pitch and volume, after a random delay and in noise.
Tensor speak(const Tensor& words) {
  const Tensor tones = tensor({{0.0, 0.0, 0.0}, {0.1, 0.2, 0.0}, {0.2, 0.1, 0.0}, {0.1, 0.3, 0.0}, {0.3, 0.2, 0.0}});
  const Tensor cycles_per_sample = repeat(flatten(take(tones, words, 0), 1), tone_length, 1);
  const Tensor phase = 2 * std::numbers::pi * cumsum(cycles_per_sample * (0.95 + 0.1 * rand({batch, 1})), 1);
  const Tensor sound = where(cycles_per_sample > 0, sin(phase), 0) * (0.5 + rand({batch, 1}));
  const Tensor delayed = roll(sound, randint(0, tone_length, {}).item<int64_t>(), 1);
  return delayed + 0.3 * randn(delayed.shape());
}

struct Spotter : nn::Module {
  Buffer window = add_buffer("window", fft::hann_window(frame));
  nn::GRU gru = add_module("gru", nn::GRU(frame / 2 + 1, 48));
  nn::Linear head = add_module("head", nn::Linear(48, keywords + 1));

  /// Log-probabilities, as (frames, batch, classes).
  Tensor forward(const Tensor& sound) const override {
    const Tensor spectrum = fft::stft(sound, frame, {.hop_length = frame, .window = window});
    const Tensor features = log1p(abs(moveaxis(spectrum, 2, 0))) - 1;
    return log_softmax(head(gru(Tensors{features})[0]));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: keyword_spotter MODEL.brim");
  manual_seed(0);
  const Spotter net;
  const optim::Adam adam(net.parameters());
  constexpr int64_t steps = 600;
  const optim::lr_scheduler::OneCycleLR schedule(adam, 2e-2, {.total_steps = steps});
  const auto step = hybridize([&](const Tensor& sound, const Tensor& words) {
    const Tensor scores = net(sound);
    Tensor loss =
        nn::ctc_loss(scores, words, ones({batch}, int64) * scores.size(0), ones({batch}, int64) * words.size(1));
    loss.backward();
    nn::clip_grad_norm_(net.parameters(), 1);
    adam.step();
    adam.zero_grad();
    schedule.step();
    return loss;
  });

  for (int64_t i = 1; i <= steps; ++i) {
    const Tensor words = randint(1, keywords + 1, {batch, 1 + i % 3});
    const Tensor loss = step(speak(words), words);
    if (i % 100 == 0) std::printf("step %ld: loss %.4f\n", i, loss.item<double>());
  }
  net.export_to(argv[1], zeros({2, 8 * frame}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "keyword_spotter: %s\n", error.what());
  return 1;
}
