import pytest
import torch

import brim


@pytest.fixture(autouse=True)
def seeded():
    brim.manual_seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def image_files(tmp_path_factory):
    """Skips a test if this build cannot read and write PNG and JPEG."""
    try:
        brim.data.write_image(tmp_path_factory.mktemp("probe") / "pixel.png", brim.ones((1, 1)))
    except RuntimeError as error:
        if "this build of Brim has no" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(params=["eager", "hybridized"])
def in_mode(request):
    """Wraps a function so that it runs in each mode in turn."""
    return brim.hybridize if request.param == "hybridized" else lambda function: function


@pytest.fixture
def count_traces():
    """A function cannot count for itself: one that changes Python's state is traced at every call."""
    return lambda function: getattr(function, "_hybrid", function)._cache.trace_count
