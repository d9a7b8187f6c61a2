import pytest


@pytest.fixture(scope="module", params=["direct", "kafka"])
def pipeline(request):
    return "direct" if request.param == "direct" else f"kafka://{request.getfixturevalue('broker').servers}"


@pytest.fixture(scope="module")
def rl(rl_with, pipeline):
    with rl_with(pipeline=pipeline) as context:
        yield context
