// Trains a small transformer to write words backwards, and exports its whole generation loop as one file:
//
//   generate FOLDER
//   brim run FOLDER/generate.brim FOLDER/prompt.npy -o FOLDER/answer.npy
//
// The file holds the loop, the key-value cache, the sampling and the test for the stop token.

#include <brim/brim.h>

#include <iostream>
#include <random>

using namespace brim;

namespace {

// A sequence is a word, the prompt's end, the word backwards, and the stop token.
constexpr int64_t letters = 10;
constexpr int64_t end_of_prompt = letters;
constexpr int64_t stop = letters + 1;
constexpr int64_t longest_word = 6;
constexpr int64_t capacity = 2 * longest_word + 2;
constexpr int64_t width = 64;
constexpr int64_t heads = 4;

/// The keys and the values of one block: (batch, heads, capacity, size).
using Cache = std::pair<Tensor, Tensor>;

struct Block : nn::Module {
  nn::LayerNorm first_norm = add_module("first_norm", nn::LayerNorm(width));
  nn::Linear qkv = add_module("qkv", nn::Linear(width, 3 * width));
  nn::Linear join = add_module("join", nn::Linear(width, width));
  nn::Sequential mlp = add_module("mlp", nn::Sequential{nn::LayerNorm(width), nn::Linear(width, 2 * width), nn::GELU(),
                                                        nn::Linear(2 * width, width)});

  Tensor forward(const Tensor& x) const override {
    const Tensors parts = project(x);
    return finish(x, nn::scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true}));
  }

  /// For the one token at `position`, which it adds to the cache.
  Tensor decode(const Tensor& x, const Tensor& position, Cache& cache) const {
    const Tensors parts = project(x);
    const std::vector<Index> place{Slice{}, Slice{}, reshape(position, {1})};
    index_assign(cache.first, place, parts[1]);
    index_assign(cache.second, place, parts[2]);
    return finish(x, nn::scaled_dot_product_attention(parts[0], cache.first, cache.second,
                                                      {.attn_mask = arange(capacity) <= position}));
  }

 private:
  Tensors project(const Tensor& x) const {
    return split(swapaxes(reshape(qkv(first_norm(x)), {x.size(0), x.size(1), 3 * heads, width / heads}), 1, 2), 3, 1);
  }
  Tensor finish(const Tensor& x, const Tensor& attended) const {
    const Tensor y = x + join(reshape(swapaxes(attended, 1, 2), x.shape()));
    return y + mlp(y);
  }
};

struct Transformer : nn::Module {
  nn::Embedding tokens = add_module("tokens", nn::Embedding(stop + 1, width));
  nn::Embedding positions = add_module("positions", nn::Embedding(capacity, width));
  std::vector<Block> blocks{add_module("first", Block()), add_module("second", Block())};
  nn::Sequential head = add_module("head", nn::Sequential{nn::LayerNorm(width), nn::Linear(width, stop + 1)});

  Tensor forward(const Tensor& text) const override {
    Tensor x = tokens(text) + positions(arange(text.size(1)));
    for (const Block& block : blocks) x = block(x);
    return head(x);
  }

  Tensor decode(const Tensor& token, const Tensor& position, std::vector<Cache>& caches) const {
    Tensor x = reshape(tokens(token) + positions(position), {1, 1, width});
    for (size_t i = 0; i < blocks.size(); ++i) x = blocks[i].decode(x, position, caches[i]);
    return flatten(head(x));
  }
};

/// From a prompt's tokens to those of the answer, without the stop token.
struct Generator : nn::Module {
  Transformer model = add_module("model", Transformer());

  Tensor forward(const Tensor& prompt) const override {
    // The position of the last token, the text so far, and the caches.
    using State = std::tuple<Tensor, Tensor, std::vector<Cache>>;
    const Dim known = prompt.size(0);
    const auto goes_on = [](const State& state) {
      const auto& [position, text, caches] = state;
      return (position < capacity - 1) & (index(text, {position}) != stop);
    };
    const auto step = [&](State state) {
      auto& [position, text, caches] = state;
      const Tensor scores = model.decode(index(text, {position}), position, caches);
      // The largest score after Gumbel noise is a sample from the softmax, here at a temperature of 0.5.
      const Tensor sample = argmax(scores / 0.5 - log(-log(rand(scores.shape()))));
      position = position + 1;
      index_assign(text, {position}, where(position < known, index(text, {position}), sample));
      return state;
    };
    const Tensor blank = zeros({1, heads, capacity, width / heads});
    const State first{tensor(0), pad(prompt, {{0, capacity - known}}),
                      std::vector(model.blocks.size(), Cache{blank, blank})};
    const auto [last, text, caches] = while_loop(goes_on, step, first);
    return slice(text, 0, known, Dim(last));
  }
};

/// The sequences, and for each position the next token, or -100 where that need not be learnt.
std::pair<Tensor, Tensor> make_batch(std::mt19937& random, int64_t count) {
  std::vector<int64_t> texts(count * capacity, stop);
  std::vector<int64_t> targets(count * capacity, -100);
  for (int64_t row = 0; row < count; ++row) {
    int64_t* text = &texts[row * capacity];
    const auto length = static_cast<int64_t>(2 + random() % (longest_word - 1));
    for (int64_t i = 0; i < length; ++i) text[i] = text[2 * length - i] = static_cast<int64_t>(random() % letters);
    text[length] = end_of_prompt;
    for (int64_t i = length; i <= 2 * length; ++i) targets[row * capacity + i] = text[i + 1];
  }
  return {reshape(tensor(texts), {count, capacity}), tensor(targets)};
}

void train(const Transformer& model) {
  constexpr int steps = 1000;
  const optim::AdamW adam(model.parameters(), {.lr = 3e-3});
  const optim::lr_scheduler::CosineAnnealingLR schedule(adam, steps);
  const auto step = hybridize([&](const Tensor& texts, const Tensor& targets) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(flatten(model(texts), 0, 1), targets);
    loss.backward();
    adam.step();
    schedule.step();
    return loss;
  });
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): each run is to be the same
  for (int done = 1; done <= steps; ++done) {
    const auto [texts, targets] = make_batch(random, 48);
    const Tensor loss = step(texts, targets);
    if (done % 250 == 0) std::cout << "step " << done << ", loss " << loss.item<float>() << '\n';
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) {
    std::cerr << "usage: generate FOLDER\n";
    return 2;
  }
  const std::string folder = arguments[1];
  manual_seed(0);
  const Generator generator;
  train(generator.model);
  generator.export_to(folder + "/generate.brim", tensor({int64_t{1}, int64_t{2}, end_of_prompt}),
                      {.input_names = {"prompt"}, .output_names = {"answer"}});
  const Tensor prompt = tensor(std::vector<int64_t>{3, 1, 4, 1, 5, end_of_prompt});
  save_npy(folder + "/prompt.npy", prompt);
  std::cout << prompt << " gives " << load(folder + "/generate.brim")(prompt) << '\n';
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
