import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_docs import FENCE, ROOT

PROGRAM = Path(__file__).with_name("programs") / "ranks.py"
STOPS_EARLY = """
import os, sys, brim
step = brim.hybridize(brim.distributed.average)
for batch in range(5):
    if batch == 2 and brim.distributed.rank() == 1:
        {}
    step(brim.ones((3,)))
print("rank", brim.distributed.rank(), "finished", flush=True)
"""


def python_says(code, **environment):
    command = [sys.executable, "-c", f"import brim\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def mpi():
    # Asked in a child, so that the library stays out of this process.
    if not shutil.which("mpirun") or python_says("assert brim.distributed.is_available()").returncode != 0:
        pytest.skip("no MPI")


@pytest.fixture
def launch(mpi, tmp_path):
    def run(ranks, *arguments):
        command = [ROOT / "tests/distributed/launch", str(ranks), sys.executable, *arguments]
        with subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as job:
            try:
                output, _ = job.communicate(timeout=120)
            finally:
                job.terminate()  # mpirun then ends its ranks
        return job.returncode, output

    return run


# Several share a job, since starting one takes longer than they do.
JOBS = {
    "one rank": (1, "matches_one_process"),
    "two ranks": (2, "matches_one_process resumes_from_one_file averages_every_dtype_and_layout"),
    "seeds": (2, "draws_other_masks_from_one_seed"),
    "graphs and forks": (2, "graphs_keep_every_exchange_in_order survives_a_forked_child"),
    "three ranks": (3, "matches_one_process shards_uneven_data differences_raise_on_every_rank"),
    "the program's own MPI": (2, "joins_a_program_that_starts_mpi_itself"),
}


@pytest.mark.parametrize("job", JOBS)
def test_on_every_rank(launch, job):
    ranks, checks = JOBS[job]
    status, output = launch(ranks, PROGRAM, *checks.split())
    assert (status, output.count("passed")) == (0, ranks), output


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise KeyError('a bad batch')", "KeyError: 'a bad batch'"),
        ("sys.exit(3)", r"(Exit code:\s+|status )3"),
        ("os.kill(os.getpid(), 9)", r"rank 1 .*signal 9"),
        ("break", "rank 0 has reached average, and rank 1 the end of the program"),
    ],
)
def test_the_job_ends_with_a_message_when_one_rank_stops(launch, how, message):
    status, output = launch(2, "-c", STOPS_EARLY.format(how))
    assert status != 0
    assert re.search(message, output, re.DOTALL), output
    assert "rank 0 finished" not in output


def test_the_example_of_the_docs_runs(launch, tmp_path):
    status, output = launch(2, "-c", FENCE.search((ROOT / "docs/distributed.md").read_text())[2])
    assert status == 0, output
    assert (tmp_path / "run.ckpt").exists()


def test_importing_loads_no_mpi():
    loaded = python_says("print(open('/proc/self/maps').read())").stdout
    assert "brim" in loaded and "libmpi" not in loaded


@pytest.mark.skipif(Path(sys.base_prefix, "conda-meta").exists(), reason="conda's own libraries cannot be hidden")
def test_only_distributed_needs_mpi(tmp_path):
    (tmp_path / "libmpi.so.40").write_text("a library that cannot be loaded")
    code = "print(brim.ones(3).sum().item(), brim.distributed.is_available())\nbrim.distributed.rank()"
    result = python_says(code, LD_LIBRARY_PATH=f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"))
    assert result.stdout == "3.0 False\n"
    assert re.search("RuntimeError: distributed: .*Open MPI.*apt-get install", result.stderr)
