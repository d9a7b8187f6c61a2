import os
import shutil
from pathlib import Path

import pytest

from tests.containers import images


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if shutil.which(images.ENGINE) is None:
        pytest.fail(f"These tests need Podman or Docker. On Debian: {images.INSTALL}", pytrace=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINER_ENGINE", images.ENGINE)
        if "CONTAINERS_CONF" not in os.environ and Path("/sys/fs/cgroup/unified").exists():
            settings = tmp_path_factory.mktemp("podman") / "containers.conf"
            settings.write_text(images.CONFINED_PODMAN)
            patch.setenv("CONTAINERS_CONF", str(settings))
        images.build()
        yield images.IMAGE
