"""Continues a text with GPT-2, always taking the likeliest token."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from hub import model_folder
from tokenizers import Tokenizer

import brim
from brim import Tensor, nn
from brim.nn import functional as F

# A block's keys and values, as (2, heads, capacity, size), with zeros where no token has been yet.
# Its shape stays the same from token to token, so that one plan serves them all.
Cache = Tensor


# The modules have the names of the published weights.
class Block(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor, positions: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        _, heads, capacity, size = cache.shape
        projected = self.attn.c_attn(self.ln_1(x)).reshape(-1, 3, heads, size).transpose(1, 2, 0, 3)
        cache = brim.scatter_add(cache, positions.reshape(1, 1, -1, 1), projected[1:], axis=2)
        is_past = brim.arange(capacity) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(projected[0], cache[0], cache[1], is_past)
        x = x + self.attn.c_proj(mixed.swapaxes(0, 1).reshape(x.shape))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), "tanh")), cache


class Gpt2(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.heads, self.last_token = config["n_head"], config["eos_token_id"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.ModuleList(Block(width, eps) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, eps)

    def forward(self, tokens: Tensor, positions: Tensor, caches: list[Cache]) -> tuple[Tensor, list[Cache]]:
        """The scores of the token that follows, and the caches with `tokens` in them."""
        x, updated = self.wte(tokens) + self.wpe(positions), []
        for block, cache in zip(self.h, caches, strict=True):
            x, cache = block(x, positions, cache)
            updated.append(cache)
        return F.linear(self.ln_f(x[-1:]), self.wte.weight)[0], updated


def load(model: str) -> tuple[Gpt2, Tokenizer]:
    folder = model_folder(model)
    net = Gpt2(json.loads((folder / "config.json").read_bytes()))
    weights = {name.removeprefix("transformer."): value for name, value in brim.load_tensors(folder).items()}
    # GPT-2 stores its linear layers transposed, and has its masks in the file too.
    net.load_state_dict({name: weights[name].T if ".c_" in name else weights[name] for name in net.state_dict()})
    net.eval().requires_grad_(False).hybridize()
    return net, Tokenizer.from_file(str(folder / "tokenizer.json"))


def generate(net: Gpt2, prompt: list[int], count: int) -> Iterator[tuple[int, Tensor]]:
    """Up to `count` tokens, each with the scores that it won by."""
    longest, width = net.wpe.weight.shape
    if not prompt or len(prompt) + count > longest:
        raise ValueError(f"the prompt has {len(prompt)} tokens; with {count} more, it must have 1 to {longest - count}")
    caches = [brim.zeros((2, net.heads, len(prompt) + count, width // net.heads)) for _ in net.h]
    tokens, positions = brim.tensor(prompt), brim.arange(len(prompt))
    for _ in range(count):
        scores, caches = net(tokens, positions, caches)
        tokens, positions = scores.argmax(keepdims=True), positions[-1:] + 1
        yield tokens.item(), scores
        if tokens.item() == net.last_token:
            break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    arguments = parser.parse_args()
    net, tokenizer = load(arguments.model)
    prompt = tokenizer.encode(arguments.prompt).ids
    print(tokenizer.decode(prompt + [token for token, _ in generate(net, prompt, arguments.tokens)]))


if __name__ == "__main__":
    main()
