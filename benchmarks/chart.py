"""Draws the figures that `models.py --json` wrote as a bar chart in SVG."""

import argparse
import json
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

PEER_NAMES = {
    "torch": "PyTorch",
    "torch-channels-last": "PyTorch channels-last",
    "torch-compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "jax": "JAX",
}
WIDTH, LEFT, TOP, ROW, LONGEST_BAR = 740, 130, 44, 28, 380


def draw(rows: dict[str, Any]) -> str:
    fastest = {name: min(row["speed_against"].items(), key=lambda item: item[1]) for name, row in rows.items()}
    unit = LONGEST_BAR / max(ratio for _, ratio in fastest.values())
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" font-family="sans-serif" '
        'font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">Times as fast as the fastest peer, on the CPU</text>',
    ]
    for index, (name, (peer, ratio)) in enumerate(fastest.items()):
        y, label = TOP + ROW * index, f"{ratio:.1f} against {PEER_NAMES[peer]}"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="20" fill="#3b78b5"/>',
            f'<text x="{LEFT + 8 + max(ratio, 1) * unit:.0f}" y="{y + 15}">{label}</text>',
        ]
    parity = f"{LEFT + unit:.0f}"
    parts += [
        f'<path d="M{parity} {TOP - 6}V{bottom}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{parity}" y="{bottom + 18}" text-anchor="middle">as fast</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    options.chart.write_text(draw(json.loads(options.figures.read_text())))


if __name__ == "__main__":
    main()
