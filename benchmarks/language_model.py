"""Times examples/smollm.cpp at each width, beside llama.cpp if that is given, and prints a table."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from timing import seconds_per_call, speed_ratio
from tokenizers import Tokenizer

import brim

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
READ, WRITTEN, SCORED = 256, 48, 4096
# llama.cpp's name for each, and Brim's bits for a weight.
WIDTHS = {"float32": ("F32", 32), "bfloat16": ("BF16", 16), "8": ("Q8_0", 8.5), "4": ("Q4_0", 4.5)}


def run(*command: Any, threads: int = 1) -> subprocess.CompletedProcess[str]:
    settings = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=settings)


def write_gguf(folder: Path, path: Path) -> None:
    import gguf

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in brim.load_tensors(folder).items():
        # The rows keep their order, which changes its results and not its speed or its rounding.
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.astype("float32").numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_rounded(folder: Path, quantized: Path, to: Path) -> None:
    """The model with llama.cpp's rounding of its weights, for Brim to score."""
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1000)
    rounded = {x.name: gguf.dequantize(x.data, x.tensor_type) for x in gguf.GGUFReader(quantized).tensors}
    to.mkdir()
    (to / "config.json").write_bytes((folder / "config.json").read_bytes())
    state = {name: rounded[names.get_name(name, try_suffixes=[".weight"])] for name in brim.load_tensors(folder)}
    brim.save_tensors(to / "model.safetensors", {name: brim.tensor(x) for name, x in state.items()})


def llama_rates(programs: Path, model: Path, threads: int) -> list[float]:
    bench = [programs / "llama-bench", "-m", model, "-t", threads, "-r", 1, "-o", "json"]
    tests = (["-p", READ, "-n", 0], ["-p", 0, "-n", WRITTEN, "-d", READ])
    return [json.loads(run(*bench, *test, threads=threads).stdout)[0]["avg_ts"] for test in tests]


def reads_per_second(size: float) -> float:
    """Of so many bytes, by a plain sum."""
    numbers = brim.rand(int(size / 4))
    return 1 / min(seconds_per_call(numbers.sum, 3, lambda: None) for _ in range(5))


def measure(width: str, folder: Path, work: Path, options: argparse.Namespace) -> list[str]:
    (name, bits), threads = WIDTHS[width], options.threads
    model = work / f"{name}.gguf"
    if options.llama and not model.exists():
        run(options.llama / "llama-quantize", work / "F32.gguf", model, name)
    ours, theirs = [], []
    for _ in range(options.rounds):
        report = run(options.program, folder, work / "prompt.npy", width, WRITTEN, threads=threads).stderr
        ours.append([float(rate) for rate in re.findall(r"(?:reads|writes) ([\d.]+)", report)])
        theirs += [llama_rates(options.llama, model, threads)] if options.llama else []
    cells = [width]
    for i in (0, 1):
        own, peer = [rates[i] for rates in ours], [rates[i] for rates in theirs]
        cells += [f"{statistics.median(own):.0f}"]
        cells += [f"{statistics.median(peer):.0f}", f"**{speed_ratio(peer, own):.2f}**"] if peer else ["", ""]
    size = sum(x.size for x in brim.load_tensors(folder).values()) * bits / 8
    cells.append(f"{statistics.median(own) / reads_per_second(size):.0%}")
    scored = [(folder, width)]
    if options.llama and name.startswith("Q"):
        write_rounded(folder, model, work / name)
        scored.append((work / name, "float32"))
    for source, weights in scored:
        score = run(options.program, source, work / "text.npy", weights, "perplexity", threads=threads).stdout
        cells.append(f"{float(score):.2f}")
    return cells + [""] * (2 - len(scored))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("widths", nargs="*", metavar="WIDTH", help=f"by default all: {', '.join(WIDTHS)}")
    parser.add_argument("--program", type=Path, default=Path("build/release/bin/smollm"))
    parser.add_argument("--llama", type=Path, help="the folder that has llama-bench and llama-quantize")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/games/fortunes/literature"))
    parser.add_argument("--threads", type=int, default=brim.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.widths) - set(WIDTHS):
        parser.error(f"there is no width {', '.join(sorted(unknown))}")

    brim.set_num_threads(options.threads)
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(options.text.read_text("utf-8-sig")).ids
    peer = "llama.cpp | times as fast"
    print(f"| weights | reads | {peer} | writes | {peer} | share of a plain read | perplexity | llama.cpp's |")
    print("|" + " --- |" * 10)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        np.save(work / "prompt.npy", tokens[:READ])
        np.save(work / "text.npy", tokens[: SCORED + 1])
        if options.llama:
            write_gguf(folder, work / "F32.gguf")
        for width in options.widths or WIDTHS:
            print(f"| {' | '.join(measure(width, folder, work, options))} |", flush=True)


if __name__ == "__main__":
    main()
