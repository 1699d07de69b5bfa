import signal
from pathlib import Path

import pytest

pytest_plugins = [
    f"support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]

# A shell's background job ignores Ctrl-C, and would pass that setting on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests that share one of these slow session fixtures run on one worker.
SHARED_FIXTURES = "blend_scenes", "project", "s3_server"
# These files start first, so that no worker is left with a slow one at the end.
SLOW_FILES = "test_docs.py", "test_distributed.py", "test_onnx_export.py", "test_fault_tolerance.py"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests for `--dist loadgroup`: by slow fixture, or else by file."""
    for item in items:
        fixture_names = [name for name in SHARED_FIXTURES if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group([*fixture_names, item.nodeid.partition("::")[0]][0]))
    items.sort(key=lambda item: item.path.name not in SLOW_FILES and "blend_scenes" not in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def isolate_user_state(tmp_path_factory):
    """Keep the index of asset paths and the fingerprint cache out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
