"""Embeds sentences with MiniLM, a small BERT, and prints how alike they are."""

import argparse
import json
from typing import Any

from hub import model_folder
from tokenizers import Tokenizer

import brim
from brim import Tensor, nn
from brim.nn import functional as F

LONGEST = 256  # in tokens; sentence-transformers cuts this model's input there too


# The modules have the names of the published weights.
class AddAndNorm(nn.Module):
    def __init__(self, inputs: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, config["hidden_size"])
        self.LayerNorm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dense(x) + residual)


class Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        projections = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict({"self": projections, "output": AddAndNorm(width, config)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(width, inner)})
        self.output = AddAndNorm(inner, config)

    def forward(self, x: Tensor, is_token: Tensor) -> Tensor:
        query, key, value = (
            project(x).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for project in self.attention.self.values()
        )
        mixed = F.scaled_dot_product_attention(query, key, value, is_token[:, None, None])
        x = self.attention.output(mixed.swapaxes(1, 2).reshape(x.shape), x)
        return self.output(F.gelu(self.intermediate.dense(x)), x)


class SentenceBert(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.embeddings = nn.ModuleDict(
            {
                "word_embeddings": nn.Embedding(config["vocab_size"], width),
                "position_embeddings": nn.Embedding(config["max_position_embeddings"], width),
                "token_type_embeddings": nn.Embedding(config["type_vocab_size"], width),
                "LayerNorm": nn.LayerNorm(width, config["layer_norm_eps"]),
            }
        )
        self.encoder = nn.ModuleDict(
            {"layer": nn.ModuleList(Block(config) for _ in range(config["num_hidden_layers"]))}
        )

    def forward(self, tokens: Tensor, is_token: Tensor) -> Tensor:
        """For each padded row of tokens, the mean of its last states, scaled to length 1."""
        tables = self.embeddings
        x = tables.word_embeddings(tokens) + tables.token_type_embeddings.weight[0]
        x = tables.LayerNorm(x + tables.position_embeddings(brim.arange(tokens.shape[1])))
        for block in self.encoder.layer:
            x = block(x, is_token)
        total = (x * is_token[:, :, None]).sum(axis=1)
        return total * brim.rsqrt((total * total).sum(axis=1, keepdims=True))


def load(model: str) -> tuple[SentenceBert, Tokenizer]:
    folder = model_folder(model)
    net = SentenceBert(json.loads((folder / "config.json").read_bytes()))
    weights = brim.load_tensors(folder)
    net.load_state_dict({name: weights[name] for name in net.state_dict()})  # the file also has an unused head
    net.eval().requires_grad_(False).hybridize()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding()
    return net, tokenizer


def embed(net: SentenceBert, tokenizer: Tokenizer, sentences: list[str]) -> Tensor:
    rows = tokenizer.encode_batch(sentences)
    return net(brim.tensor([row.ids for row in rows]), brim.tensor([row.attention_mask for row in rows], brim.bool))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+", help="the first is compared with each")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    arguments = parser.parse_args()
    vectors = embed(*load(arguments.model), arguments.sentences)
    for similarity, sentence in zip((vectors @ vectors[0]).tolist(), arguments.sentences, strict=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
