// Brim's side of fashion_train.py, which starts this program and sends it one request per line:
//   check MODE STEPS   trains without dropout, and writes the losses and the first gradients to MODE.safetensors
//   time MODE STEPS    trains, and replies with the seconds that each step took
// MODE is "eager" or "hybridized". The folder holds weights.safetensors and batch.safetensors.
#include <brim/brim.h>

#include <chrono>
#include <iostream>

using namespace brim;

namespace {

struct Training {
  nn::Sequential net;
  std::function<Tensor(const Tensor&, const Tensor&)> step;
};

Training make_training(const std::string& folder, const std::string& mode, double dropout) {
  const nn::Sequential net{
      nn::ReflectionPad2d(1), nn::Conv2d(1, 32, 3),  nn::BatchNorm2d(32), nn::ReLU(),           nn::MaxPool2d(2),
      nn::ReflectionPad2d(1), nn::Conv2d(32, 64, 3), nn::BatchNorm2d(64), nn::ReLU(),           nn::MaxPool2d(2),
      nn::Flatten(),          nn::Linear(3136, 128), nn::ReLU(),          nn::Dropout(dropout), nn::Linear(128, 10)};
  net.load_state_dict(load_tensors(folder + "/weights.safetensors"));
  const optim::Adam adam(net.parameters(), {.lr = 2e-3});
  const auto step = [net, adam](const Tensor& images, const Tensor& labels) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(net(images), labels);
    loss.backward();
    adam.step();
    return loss;
  };
  if (mode == "hybridized") return {net, hybridize(step)};
  return {net, step};
}

TensorDict results_of(const Training& training, const TensorDict& batch, int steps) {
  Tensors losses{training.step(batch.at("images"), batch.at("labels")).detach()};
  TensorDict results;
  for (const auto& [name, parameter] : training.net.named_parameters()) results[name] = parameter.grad();
  while (std::ssize(losses) < steps) losses.push_back(training.step(batch.at("images"), batch.at("labels")).detach());
  results["losses"] = stack(losses);
  return results;
}

void print_times(const Training& training, const TensorDict& batch, int steps) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < steps; ++i) {
    const Clock::time_point start = Clock::now();
    training.step(batch.at("images"), batch.at("labels")).item<float>();
    std::cout << std::chrono::duration<double>(Clock::now() - start).count() << ' ';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: fashion_train_benchmark FOLDER THREADS (fashion_train.py does this)");
  const std::string folder = argv[1];
  set_num_threads(std::stoi(argv[2]));
  const TensorDict batch = load_tensors(folder + "/batch.safetensors");
  std::map<std::string, Training> timed;
  for (const char* mode : {"eager", "hybridized"}) timed.emplace(mode, make_training(folder, mode, 0.25));

  std::string request;
  std::string mode;
  for (int steps = 0; std::cin >> request >> mode >> steps;) {
    if (!timed.contains(mode)) throw ValueError("the mode is eager or hybridized, not " + mode);
    if (request == "check") {
      save_tensors((folder + "/").append(mode).append(".safetensors"),
                   results_of(make_training(folder, mode, 0), batch, steps));
      std::cout << "ok";
    } else if (request == "time") {
      print_times(timed.at(mode), batch, steps);
    } else {
      throw ValueError("a request is check or time, not " + request);
    }
    std::cout << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "fashion_train_benchmark: " << error.what() << '\n';
  return 1;
}
