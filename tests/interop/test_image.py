"""The images' files are all that their programs need. Each runs in a bare root."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness.pod import GATE_UID, Pod
from harness.process import SUITE, output

pytestmark = pytest.mark.skipif("HOLDPOINT_TEST_ROOT" not in os.environ, reason="takes root")

PROJECT = SUITE.parent.parent
SETTINGS = """\
data_dir: /var/lib/holdpoint
capture: { ca_bundle: /tmp/bundle.pem }
upstreams:
  api: { url: "https://api.test", tls: { ca: world.pem } }
  public: { url: "https://public.test" }
rules: [{ name: reads, match: { method: GET }, then: allow }]
"""


def image(pod, target):
    """A target's root, made as in the Dockerfile, and the words that run its default command."""
    dockerfile, root = (PROJECT / "Dockerfile").read_text(), pod.folder / f"{target}-root"
    programs = re.search(rf"/assemble /roots/{target} /out/holdpoint([^&\n]*)", dockerfile)[
        1
    ].split()
    output(PROJECT / "docker/assemble", root, pod.binary, *programs)
    # What every runtime adds.
    (root / "dev").mkdir()
    output("mknod", "--mode=666", root / "dev/null", "c", "1", "3")
    for mounted in ("resolv.conf", "hosts"):
        shutil.copy(pod.folder / mounted, root / "etc")
    stage = dockerfile.partition(f"FROM scratch AS {target}\n")[2]
    variables, user, command = (
        re.search(rf"^{key} (.*)", stage, re.M)[1] for key in ("ENV", "USER", "CMD")
    )
    chroot = (shutil.which("chroot"), f"--userspec={user}", root)
    return root, (
        *pod.inside,
        "env",
        "-i",
        *variables.split(),
        *chroot,
        "holdpoint",
        command.strip('["]'),
    )


def test_the_two_images_capture_and_serve_with_nothing_but_their_own_files(stack):
    pod = Pod(stack)
    assert "goes to port 8472" in output(*image(pod, "capture")[1])

    root, serve = image(pod, "gate")
    assert [path.name for path in root.glob("**/*bin/*")] == ["holdpoint"]
    (root / "etc/holdpoint/holdpoint.yaml").write_text(SETTINGS)
    shutil.copy(pod.roots, root / "etc/holdpoint")
    stack.enter_context(pod.serving(*serve, data=root / "var/lib/holdpoint"))
    bundle = Path(shutil.copy(root / "tmp/bundle.pem", pod.home))
    assert bundle.read_text().count("BEGIN CERTIFICATE") > 50
    assert (root / "var/lib/holdpoint/ca.key").stat().st_uid == GATE_UID
    assert pod.agent("curl", "-sS", "https://api.test/x").stdout == "ok"
    assert "No rule allows" in pod.agent("curl", "-sS", "-X", "DELETE", "https://api.test/x").stdout
