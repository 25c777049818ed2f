import os
import shutil
import subprocess
import sys

import pytest

# An engine listens on every address, and may look for its host's name. In a network namespace of
# its own it has only loopback. In one for processes, all that it starts ends with it.
_ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


@pytest.fixture
def needs():
    """Skip for want of something, except in .ci/run, where the engines must run."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("DCTSHIELD_CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture
def isolated_python(tmp_path, needs):
    """Runs Python with these arguments, cut off from the network, and gives what it printed."""
    allowed = shutil.which("unshare") and not subprocess.run([*_ISOLATED, "true"]).returncode
    needs(allowed, "Linux's unshare and ip, and the right to make namespaces")

    def run(*arguments, **variables):
        environment = os.environ | variables
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        # Engines start their workers as plain `python`.
        environment["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        command = [*_ISOLATED, sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr[-8000:]
        return done.stdout

    return run
