"""The example that shows what a circular pad is for."""

import heat_equation
import numpy as np
from PIL import Image

import brim


def test_the_truth_solves_the_heat_equation():
    start, truth = (u.numpy() for u in heat_equation.random_fields(2))
    k = np.fft.fftfreq(heat_equation.SIDE, 1 / heat_equation.SIDE)
    solved = np.fft.ifft2(np.fft.fft2(start) * np.exp(-heat_equation.DURATION * (k**2 + k[:, None] ** 2)))
    np.testing.assert_allclose(truth, solved.real, atol=1e-5)


def test_circular_padding_learns_the_step_and_zeros_do_not(image_files, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["heat_equation.py", str(tmp_path / "heat.png")])
    heat_equation.main()
    circular, zeros = (float(line.split()[5].rstrip("%")) for line in capsys.readouterr().out.splitlines())
    assert circular < 2 and zeros > 4 * circular
    with Image.open(tmp_path / "heat.png") as picture:
        assert picture.size == (4 * 198, 2 * 198)


def test_the_network_has_no_edge():
    net, (u, _) = heat_equation.HeatStep("circular"), heat_equation.random_fields(1)
    assert brim.allclose(net(brim.roll(u, (5, 9), (2, 3))), brim.roll(net(u), (5, 9), (2, 3)), atol=1e-5)
