import pytest
import torch

import brim


@pytest.fixture(autouse=True)
def seeded():
    brim.manual_seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["eager", "hybridized"])
def in_mode(request):
    """Wraps a function so that it runs in each mode in turn."""
    return brim.hybridize if request.param == "hybridized" else lambda function: function
