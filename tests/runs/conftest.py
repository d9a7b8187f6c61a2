import os

import pytest

from rlspark.runtime.inline import InlineContext


@pytest.fixture
def inline():
    return InlineContext()


@pytest.fixture(autouse=True)
def _quick_curves(request, monkeypatch):
    """Drawing takes longer than a toy run, so only tests that ask for `real_curves` draw at the end of one."""
    if "real_curves" not in request.fixturenames:
        monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")


@pytest.fixture
def real_curves():
    pass


@pytest.fixture(scope="session")
def s3_environment():
    """The variables that point S3 clients at a server on loopback, which has the bucket `robots`."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }
    variables["AWS_ENDPOINT_URL_S3"] = variables["FSSPEC_S3_ENDPOINT_URL"] = variables["AWS_ENDPOINT_URL"]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        boto3.Session().client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"]).create_bucket(Bucket="robots")
    yield variables
    server.stop()


@pytest.fixture
def bucket(s3_environment, monkeypatch):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return "s3://robots"
