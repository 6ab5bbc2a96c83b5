// Runs SmolLM2, or another model of Llama's plain architecture, from its published folder:
//
//   smollm FOLDER TOKENS.npy WEIGHTS COUNT        writes the COUNT likeliest tokens, and times that
//   smollm FOLDER TOKENS.npy WEIGHTS perplexity   scores the tokens, 512 at a time
//
// WEIGHTS is float32, bfloat16, 8 or 4. benchmarks/language_model.py shows how to turn text into tokens.

#include <brim/brim.h>

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

using namespace brim;

namespace {

struct Config {
  int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers, num_attention_heads, num_key_value_heads;
  double rms_norm_eps, rope_theta;

  int64_t head_size() const { return hidden_size / num_attention_heads; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Config, vocab_size, hidden_size, intermediate_size, num_hidden_layers,
                                   num_attention_heads, num_key_value_heads, rms_norm_eps, rope_theta)

nn::Linear linear(int64_t inputs, int64_t outputs) { return {inputs, outputs, {.bias = false}}; }
nn::RMSNorm norm(const Config& config) { return nn::RMSNorm(config.hidden_size, {.eps = config.rms_norm_eps}); }

/// Only the products are in the dtype of the weights.
Tensor project(const nn::Linear& layer, const Tensor& x) {
  return layer(layer.weight().defined() ? x.astype(layer.weight().dtype()) : x).astype(float32);
}

/// What all blocks need to know about the tokens of one call.
struct Place {
  Tensor positions;
  Tensor cosines, sines;
  /// Of the cache. Undefined for tokens that start a text, which see only one another.
  Tensor mask;
};

struct Attention : nn::Module {
  Attention(const Config& config, int64_t capacity) : config(config), capacity(capacity) {}

  Config config;
  int64_t capacity;
  int64_t shared_size = config.num_key_value_heads * config.head_size();
  nn::Linear query = add_module("q_proj", linear(config.hidden_size, config.hidden_size));
  nn::Linear key = add_module("k_proj", linear(config.hidden_size, shared_size));
  nn::Linear value = add_module("v_proj", linear(config.hidden_size, shared_size));
  nn::Linear join = add_module("o_proj", linear(config.hidden_size, config.hidden_size));
  Buffer keys = add_buffer("keys", zeros({config.num_key_value_heads, capacity, config.head_size()}), false);
  Buffer values = add_buffer("values", zeros(keys.shape()), false);

  Tensor attend(const Tensor& x, const Place& place) const {
    const auto heads = [&](const Tensor& joined) {
      return swapaxes(reshape(joined, {x.size(0), -1, config.head_size()}), 0, 1);
    };
    const auto turned = [&](const Tensor& joined) {
      const Tensor halves = reshape(joined, {x.size(0), -1, 2, config.head_size() / 2});
      return heads(halves * place.cosines + flip(halves, 2) * place.sines);
    };
    const Tensor queries = turned(project(query, x));
    const Tensor new_keys = turned(project(key, x));
    const Tensor new_values = heads(project(value, x));
    keys.assign(index_put(keys, {Slice{}, place.positions}, new_keys));
    values.assign(index_put(values, {Slice{}, place.positions}, new_values));
    const Tensor attended =
        place.mask.defined()
            ? nn::scaled_dot_product_attention(queries, keys, values, {.attn_mask = place.mask, .enable_gqa = true})
            : nn::scaled_dot_product_attention(queries, new_keys, new_values, {.is_causal = true, .enable_gqa = true});
    return project(join, reshape(swapaxes(attended, 0, 1), x.shape()));
  }
};

struct Mlp : nn::Module {
  explicit Mlp(const Config& config) : config(config) {}

  Config config;
  nn::Linear gate = add_module("gate_proj", linear(config.hidden_size, config.intermediate_size));
  nn::Linear up = add_module("up_proj", linear(config.hidden_size, config.intermediate_size));
  nn::Linear down = add_module("down_proj", linear(config.intermediate_size, config.hidden_size));

  Tensor forward(const Tensor& x) const override { return project(down, nn::silu(project(gate, x)) * project(up, x)); }
};

struct Block : nn::Module {
  Block(const Config& config, int64_t capacity)
      : first_norm(add_module("input_layernorm", norm(config))),
        attention(add_module("self_attn", Attention(config, capacity))),
        second_norm(add_module("post_attention_layernorm", norm(config))),
        mlp(add_module("mlp", Mlp(config))) {}

  nn::RMSNorm first_norm;
  Attention attention;
  nn::RMSNorm second_norm;
  Mlp mlp;

  Tensor run(const Tensor& x, const Place& place) const {
    const Tensor y = x + attention.attend(first_norm(x), place);
    return y + mlp(second_norm(y));
  }
};

struct Llama : nn::Module {
  Llama(const Config& config, int64_t capacity) : config(config), capacity(capacity) {
    const nn::ModuleList layers;
    for (int64_t i = 0; i < config.num_hidden_layers; ++i) layers.append(blocks.emplace_back(config, capacity));
    add_module("layers", layers);
    head.set_parameter("weight", embedding.weight());
  }

  Config config;
  int64_t capacity;
  nn::Embedding embedding = add_module("embed_tokens", nn::Embedding(config.vocab_size, config.hidden_size));
  nn::RMSNorm last_norm = add_module("norm", norm(config));
  nn::Linear head = add_module("lm_head", linear(config.hidden_size, 0));
  std::vector<Block> blocks;

  /// The features of tokens that stand from `first` on, or else at the start.
  Tensor features(const Tensor& tokens, const Tensor& first = {}) const {
    Place place{arange(tokens.size(0)) + (first.defined() ? first : tensor(0))};
    const Tensor rates = 1 / power(config.rope_theta, arange(0, config.head_size(), 2, float32) / config.head_size());
    const Tensor angles = reshape(place.positions, {-1, 1, 1, 1}) * rates;
    place.cosines = cos(angles);
    place.sines = sin(angles) * tensor({{-1.0}, {1.0}});
    if (first.defined()) place.mask = arange(capacity) <= expand_dims(place.positions, 1);
    Tensor x = embedding(tokens).astype(float32);
    for (const Block& block : blocks) x = block.run(x, place);
    return last_norm(x);
  }
};

void narrow_products(const nn::Module& module, DType dtype) {
  if (typeid(module) == typeid(nn::Linear)) module.to(dtype);
  for (const auto& [name, child] : module.named_children()) narrow_products(*child, dtype);
}

Llama load_model(const std::string& folder, const std::string& weights, int64_t capacity) {
  if (weights != "float32" && weights != "bfloat16" && weights != "8" && weights != "4") {
    throw ValueError("WEIGHTS must be float32, bfloat16, 8 or 4, not " + weights);
  }
  TensorDict state;
  for (const auto& [name, value] : load_tensors(folder))
    state[name.starts_with("model.") ? name.substr(6) : name] = value;
  const auto settings = nlohmann::json::parse(std::ifstream(folder + "/config.json"));
  if (settings.value("model_type", "") != "llama" || !settings.value("rope_scaling", nlohmann::json()).is_null() ||
      !settings.value("tie_word_embeddings", false)) {
    throw ValueError("this program takes Llama models with tied embeddings and no rope_scaling");
  }
  const Llama model(settings.get<Config>(), capacity);
  state["lm_head.weight"] = state["embed_tokens.weight"];
  model.load_state_dict(state);
  if (weights == "bfloat16") narrow_products(model, bfloat16);
  return weights.size() == 1 ? nn::quantize(model, std::stoi(weights)) : model;
}

void write_tokens(const Llama& model, const Tensor& prompt, int64_t count) {
  const auto next = hybridize([&](const Tensor& tokens, const std::optional<Tensor>& first) {
    return argmax(project(model.head, slice(model.features(tokens, first.value_or(Tensor())), 0, -1)), 1);
  });
  using Clock = std::chrono::steady_clock;
  const auto rate = [](int64_t tokens, Clock::time_point start) {
    return static_cast<double>(tokens) / std::chrono::duration<double>(Clock::now() - start).count();
  };
  // The first run makes the graphs.
  for (const bool is_timed : {false, true}) {
    auto start = Clock::now();
    Tensors tokens{next(prompt, {})};
    const double reading = rate(prompt.numel(), start);
    start = Clock::now();
    for (int64_t i = 1; i < (is_timed ? count : 2); ++i)
      tokens.push_back(next(tokens.back(), tensor(prompt.sizes()[0] + i - 1)));
    if (!is_timed) continue;
    std::cerr << "tokens a second: reads " << reading << ", writes " << rate(count - 1, start) << '\n';
    for (const Tensor& token : tokens) std::cout << token.item<int64_t>() << '\n';
  }
}

constexpr int64_t scored_length = 512;

double perplexity(const Llama& model, const Tensor& tokens) {
  const auto loss = hybridize([&](const Tensor& piece) {
    const Tensor scores = project(model.head, model.features(slice(piece, 0, 0, -1)));
    return nn::cross_entropy(scores, slice(piece, 0, 1), {.reduction = nn::Reduction::sum});
  });
  double total = 0;
  for (int64_t first = 0; first + 1 < tokens.numel(); first += scored_length) {
    total += loss(slice(tokens, 0, first, first + scored_length + 1)).item<double>();
  }
  return std::exp(total / static_cast<double>(tokens.numel() - 1));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: smollm FOLDER TOKENS.npy float32|bfloat16|8|4 COUNT|perplexity\n";
    return 2;
  }
  const auto untaped = no_grad();
  const Tensor tokens = flatten(load_npy(argv[2]));
  if (tokens.numel() < 2) throw ValueError("it needs at least two tokens");
  if (std::string(argv[4]) == "perplexity") {
    std::cout << perplexity(load_model(argv[1], argv[3], scored_length), tokens) << '\n';
  } else {
    const int64_t count = std::strtoll(argv[4], nullptr, 10);
    if (count < 1) throw ValueError("COUNT must be a number above 0");
    write_tokens(load_model(argv[1], argv[3], tokens.numel() + count), tokens, count);
  }
} catch (const std::exception& error) {
  std::cerr << "smollm: " << error.what() << '\n';
  return 1;
}
