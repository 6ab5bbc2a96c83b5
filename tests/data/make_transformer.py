"""Writes transformer.safetensors: PyTorch's weights, inputs and results for the C++ tests."""

from pathlib import Path

import torch
from safetensors.torch import save_file

torch.manual_seed(0)
src, tgt, padding = torch.randn(2, 4, 4), torch.randn(2, 3, 4), torch.arange(4) >= torch.tensor([[4], [2]])
tensors = {"src": src, "tgt": tgt, "padding": padding}
for kind, activation in [("norm_last", "relu"), ("norm_first", "gelu")]:
    net = torch.nn.Transformer(4, 2, 1, 2, 6, 0, activation, batch_first=True, norm_first=kind == "norm_first")
    net.load_state_dict({key: tensors.setdefault(key, torch.randn_like(x)) for key, x in net.state_dict().items()})
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1)
    masked = net(src, tgt, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)
    tensors |= {kind: net(src, tgt).detach(), f"{kind}_masked": masked.detach()}
save_file({key: x.contiguous() for key, x in tensors.items()}, Path(__file__).with_name("transformer.safetensors"))
