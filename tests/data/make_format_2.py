"""Wrote format-2.brim. The file is never rewritten."""

from pathlib import Path

import brim


class Net(brim.nn.Module):
    def forward(self, x):
        def collatz(state):
            return brim.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

        sums = brim.scan(lambda total, row: (total + row, total + row), brim.zeros(()), x[x > 0])[1]
        return sums * brim.while_loop(lambda state: state[0] > 1, collatz, ((x > 0).sum(), brim.tensor(0)))[1]


Net().export(Path(__file__).with_name("format-2.brim"), brim.ones(3))
