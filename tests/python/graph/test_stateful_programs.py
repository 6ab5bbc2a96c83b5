"""Set BRIM_PROGRAMS to try more."""

import os

from stateful_programs import Refused, first_difference, generate, shrink


def test_a_hybridized_program_stays_equal_to_the_eager_one():
    count, refused = int(os.environ.get("BRIM_PROGRAMS", "600")), 0
    for seed in range(count):
        try:
            difference = first_difference(generate(seed))
        except Refused:
            refused += 1
            continue
        assert difference is None, f"seed {seed}: {difference}, and so does {shrink(generate(seed))}"
    assert refused < count / 4  # two kinds of arguments in seven are related
