"""Brim within an interpreter: importing, threads, signals, forking and exiting."""

import inspect
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from twins import run_script

import brim
from brim import nn


def test_importing_is_light_and_leaves_forking_safe():
    source = """
        import os, sys, brim
        print(len(os.listdir("/proc/self/task")), "numpy" in sys.modules, flush=True)
        if os.fork() == 0:
            os._exit(int(brim.ones(1 << 22).sum()) >> 20)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(source).split() == ["1", "False", "4"]


@pytest.mark.parametrize("imports", ["brim", "torch, brim", "brim, torch"])
def test_a_forked_child_computes(imports):
    source = f"""
        import os, signal, threading, warnings, {imports}
        warnings.simplefilter("ignore")  # Python's own, about a fork among threads
        brim.set_num_threads(2)
        net = brim.nn.Sequential(brim.nn.Conv2d(16, 16, 3, groups=2), brim.nn.Linear(62, 512))
        x, graph, done = brim.rand(2, 16, 64, 64), brim.hybridize(net), threading.Event()
        expected = net(x)

        def computes():
            with brim.no_grad():
                net[1].weight.assign(net[1].weight * 1)
                return all(brim.allclose(f(x), expected, atol=1e-4) for f in (net, graph))

        def fork(generations):
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(0 if computes() and (generations == 1 or fork(generations - 1)) else 1)
            return os.wait()[1] == 0 and computes()

        def serve():
            while not done.is_set():
                computes()

        print(fork(2), flush=True)
        threading.Thread(target=serve).start()
        print(all(fork(1) for _ in range(10)))
        done.set()
    """
    assert run_script(source).split() == ["True", "True"]


@pytest.mark.parametrize(
    "limit",
    ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0", "KMP_LIBRARY=serial"],
)
def test_results_are_right_with_fewer_threads_than_asked(limit):
    source = """
        import os, brim
        brim.set_num_threads(2 * os.cpu_count() + 2)
        for groups in (32, 2, 1):
            for mode in (lambda function: function, brim.hybridize):
                x, weight = (brim.nn.Parameter(brim.ones(s)) for s in ((8, 32, 22, 22), (32, 32 // groups, 3, 3)))
                y = mode(brim.nn.functional.conv2d)(x, weight, groups=groups)
                y.sum().backward()
                assert (y == 9 * 32 // groups).all() and (weight.grad == 8 * 400).all()
                assert (x.grad[:, :, 2:-2, 2:-2] == 9 * 32 // groups).all()
        assert (brim.ones((3, 40000)) @ brim.ones((40000, 70)) == 40000).all()
        print("right")
    """
    name, value = limit.split("=")
    assert run_script(source, env={**os.environ, name: value, "KMP_WARNINGS": "0"}) == "right"


def test_limits_do_not_stick():
    source = """
        import ctypes, brim
        openmp = ctypes.CDLL(brim._core.__file__)  # whichever runtime it is linked to
        layer = lambda: brim.nn.Conv2d(8, 8, 3)(brim.ones((2, 8, 64, 64))).sum().backward()
        openmp.omp_set_num_threads(1)  # as threadpoolctl does
        layer()
        print(openmp.omp_get_max_threads())
        openmp.omp_set_num_threads(5)
        openmp.omp_set_dynamic(1)
        with brim.thread_limit(1):
            layer()
        print(openmp.omp_get_max_threads(), openmp.omp_get_dynamic(), brim.get_num_threads())
    """
    assert run_script(source, env={**os.environ, "OMP_NUM_THREADS": "3,2"}).split() == ["1", "5", "1", "3"]


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_long_call_lets_other_threads_run(hybridized):
    product = brim.hybridize(brim.matmul) if hybridized else brim.matmul
    x, ticks, done = brim.ones((1500, 1500)), [], threading.Event()
    product(x, x)

    def tick():
        while not done.wait(0.001):
            ticks.append(1)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # the lock now changes hands only when it is given up
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        before, end = len(ticks), time.monotonic() + 5
        while len(ticks) == before and time.monotonic() < end:
            product(x, x)
        assert len(ticks) > before
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()


def test_threads_share_a_hybridized_model():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1))
    inputs = [brim.rand(1 + i % 3, 3, 40, 40) for i in range(24)]
    expected = [net(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(net.hybridize(), inputs), expected, strict=True):
            assert brim.allclose(actual, wanted, atol=1e-5)


def test_each_thread_has_its_own_limit():
    everyones = brim.get_num_threads()
    with ThreadPoolExecutor(1) as pool, brim.thread_limit(1):
        assert brim.get_num_threads() == 1
        assert pool.submit(brim.get_num_threads).result() == everyones
    assert brim.get_num_threads() == everyones
    assert brim.thread_limit(1)(brim.get_num_threads)() == 1


def test_ctrl_c_stops_a_training_loop():
    source = """
        import os, signal, threading, brim
        signal.signal(signal.SIGINT, signal.default_int_handler)
        net = brim.nn.Linear(500, 500)
        adam = brim.optim.Adam(net.parameters())

        @brim.hybridize
        def step(x):
            adam.zero_grad()
            net(x).mean().backward()
            adam.step()

        step(brim.ones((500, 500)))
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                step(brim.ones((500, 500)))
        except KeyboardInterrupt:
            step(brim.ones((500, 500)))
            print("stopped")
    """
    assert run_script(source) == "stopped"


def test_exits_cleanly_with_objects_and_threads_alive():
    source = """
        import threading, time, numpy, brim
        net = brim.nn.Sequential(brim.nn.Linear(300, 300), brim.nn.ReLU()).hybridize()
        net.cycle = [net]
        x = brim.from_dlpack(numpy.ones((300, 300), "float32"))
        twice = brim.custom_function("twice", lambda x: 2 * x, lambda inputs, outputs, grads: 2 * grads[0])
        y, view, graph = twice(net(x)), numpy.asarray(x), brim.Graph()
        z = graph.input("x", (None,)) + 1

        def serve():
            while True:
                net(x)

        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run_script(source) == "done"


@pytest.mark.parametrize("module", [brim, nn, nn.functional, nn.init, brim.optim, brim.optim.lr_scheduler, brim.data])
def test_all_is_documented(module):
    def described(value):
        return [line for line in (inspect.getdoc(value) or "").splitlines() if line and " -> " not in line]

    public = {name: value for name, value in vars(module).items() if callable(value) and not name.startswith("_")}
    own = {name: value for name, value in public.items() if value.__module__.startswith("brim")}
    assert [name for name, value in own.items() if not described(value)] == []


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="this processor has no AVX2")
def test_the_instruction_set_can_be_limited():
    source = """
        import brim
        layer = brim.nn.Linear(63, 8).requires_grad_(False).hybridize()
        with brim.Profile() as profile:
            layer(brim.rand(20, 63))
        print(profile.plans()[0].text)
        brim.nn.Conv2d(16, 16, 3)(brim.rand(1, 16, 32, 32))
    """
    printed = run_script(source, env=os.environ | {"BRIM_MAX_ISA": "avx2", "ONEDNN_VERBOSE": "1"})
    assert "isa:Intel AVX2\n" in printed
    assert "float32 (512,) = pack_weight" in printed  # 63 + 1 rows of 8 lanes
