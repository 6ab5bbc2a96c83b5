"""Every format is written as `open` would write it, and a write that fails loses nothing."""

import contextlib
import errno
import os
import resource
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import brim
from brim.onnx._exporting import model as exporting

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")


def save_profile(path, net):
    with brim.Profile() as profile:
        pass
    profile.save_trace(path)


WRITERS = {
    "npy": lambda path, net: brim.save_npy(path, net.weight),
    "safetensors": lambda path, net: brim.save_tensors(path, net.state_dict()),
    "checkpoint": lambda path, net: brim.save_checkpoint(path, model=net),
    "model": lambda path, net: net.export(path, brim.ones((1, 30))),
    "onnx": lambda path, net: brim.onnx.export(net, path, brim.ones((1, 30))),
    "image": lambda path, net: brim.data.write_image(path, net.weight),
    "profile": save_profile,
}


class Writer:
    """Writes the same bytes each time."""

    def __init__(self, write):
        self.write, self.net = write, brim.nn.Linear(30, 20)
        self("reference.png")
        self.content = Path("reference.png").read_bytes()
        Path("reference.png").unlink()

    def __call__(self, path):
        self.write(path, self.net)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file in the working folder, where any user can reach it."""
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    Path("file.png").write_text("old")
    return Path("file.png")


@pytest.fixture(params=WRITERS)
def write(request, path):
    if request.param == "image":
        request.getfixturevalue("image_files")
    return Writer(WRITERS[request.param])


def names():
    return sorted(path.name for path in Path().iterdir())


@contextlib.contextmanager
def without_privileges():
    """Root may write anything, so permissions show only to another user."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@contextlib.contextmanager
def room_for(size):
    """Stands in for a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_permissions_stay_and_a_new_file_follows_the_umask(write, path):
    for mode in (0o600, 0o666):
        path.chmod(mode)
        write(path)
        assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (mode, write.content)
    umask = os.umask(0o027)
    try:
        write("new.png")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(Path("new.png").stat().st_mode) == 0o640


def test_a_read_only_file_is_refused(write, path):
    path.chmod(0o444)
    with without_privileges(), pytest.raises(brim.FileError, match=r"file\.png: cannot write: Permission denied"):
        write(path)
    assert (path.read_text(), names()) == ("old", ["file.png"])


def test_a_file_may_be_writable_in_a_folder_that_is_not(write, path):
    path.chmod(0o666)
    Path().chmod(0o555)
    with without_privileges():
        write(path)
        with pytest.raises(brim.FileError, match="Permission denied"):
            write("new.png")
    assert path.read_bytes() == write.content


@needs_root
def test_the_owner_stays(write, path):
    path.chmod(0o666)
    os.chown(path, 1234, 5678)
    for user in (contextlib.nullcontext, without_privileges):
        path.write_text("old")
        with user():
            write(path)
        assert (path.stat().st_uid, path.stat().st_gid, path.read_bytes()) == (1234, 5678, write.content)
    assert names() == ["file.png"]


def test_an_access_control_list_is_neither_lost_nor_gained(path):
    # The owner and one more user may read and write.
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    rules = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(".", "system.posix_acl_default", rules)
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP
        pytest.skip("this file system has no access control lists")
    brim.save_npy(path, brim.ones(1))
    assert "system.posix_acl_access" not in os.listxattr(path)
    os.removexattr(".", "system.posix_acl_default")
    os.setxattr(path, "system.posix_acl_access", rules)
    brim.save_npy(path, brim.ones(1))
    assert os.getxattr(path, "system.posix_acl_access") == rules


def test_symbolic_links_are_followed(write, path):
    Path("folder").mkdir()
    Path("folder/link").symlink_to("../file.png")
    Path("link.png").symlink_to("folder/link")
    for _ in ("to a file", "to nothing yet"):
        write("link.png")
        assert Path("link.png").is_symlink() and Path("folder/link").is_symlink()
        assert path.read_bytes() == write.content
        path.unlink()


@pytest.mark.parametrize("old_size", [3, 100_000])
def test_hard_links_stay_one_file(write, path, old_size):
    path.write_bytes(bytes(old_size))
    Path("twin").hardlink_to(path)
    write(path)
    assert Path("twin").samefile(path)
    assert (path.read_bytes(), names()) == (write.content, ["file.png", "twin"])


def test_a_pipe_gets_the_bytes(write):
    os.mkfifo("pipe.png")
    with ThreadPoolExecutor() as pool:
        # This end makes the reader stop waiting, whatever becomes of the write.
        own_end = os.open("pipe.png", os.O_RDWR)
        with Path("pipe.png").open("rb") as pipe:
            received = pool.submit(pipe.read)
            try:
                write("pipe.png")
            finally:
                os.close(own_end)
            assert received.result() == write.content
    assert Path("pipe.png").is_fifo()


def test_a_file_that_is_named_by_its_descriptor(write, path):
    with path.open("r+b") as file:
        Path("link.png").symlink_to(f"/dev/fd/{file.fileno()}")
        write("link.png")
        assert file.read() == write.content


@pytest.mark.parametrize("has_twin", [False, True])
def test_a_full_disk_leaves_the_old_content(write, path, has_twin):
    if has_twin:
        Path("twin").hardlink_to(path)
    before = names()
    with room_for(10), pytest.raises(brim.FileError, match="cannot write: File too large"):
        write(path)
    assert (path.read_text(), names()) == ("old", before)


@pytest.mark.parametrize("name", ["", ".", "absent/", "absent/../file.png", "file.png/", "loop"])
def test_a_name_that_open_refuses(name, path):
    Path("loop").symlink_to("loop")
    with pytest.raises(brim.FileError, match="cannot write"):
        brim.save_npy(name, brim.ones(1))
    assert (path.read_text(), names()) == ("old", ["file.png", "loop"])


def test_the_two_files_of_a_large_onnx_model_change_together(path, monkeypatch):
    monkeypatch.setattr(exporting, "_MAX_INLINE_BYTES", 1000)
    net, x, data = brim.nn.Linear(30, 20), brim.ones((1, 30)), Path("file.png.data")
    Path("weights").write_text("old")
    Path("weights").chmod(0o666)
    data.symlink_to("weights")
    path.chmod(0o444)
    brim.onnx.export(brim.nn.ReLU(), "small.onnx", x)  # imports all that it needs
    with without_privileges(), pytest.raises(brim.FileError, match=r"file\.png: cannot write: Permission denied"):
        brim.onnx.export(net, path, x)
    assert (path.read_text(), data.read_text()) == ("old", "old")

    path.chmod(0o644)
    brim.onnx.export(net, path, x)
    assert data.is_symlink() and stat.S_IMODE(data.stat().st_mode) == 0o666
    assert brim.array_equal(brim.onnx.load(path).weight, net.weight)
    os.mkfifo("pipe")
    with pytest.raises(brim.FileError, match="two files"):
        brim.onnx.export(net, "pipe", x)
