from contextlib import ExitStack

import pytest

from rig.gate import Gate
from rig.tool import serve_tool


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="the full counts, and the soak")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def tool(stack):
    return stack.enter_context(serve_tool())


@pytest.fixture
def gate(tool, tmp_path):
    """Configured but not started."""
    gate = Gate(tmp_path, tool)
    yield gate
    gate.kill()
    assert "panicked" not in gate.log()
