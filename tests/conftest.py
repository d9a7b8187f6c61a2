import os
import signal

import pytest

import rlspark
from rlspark.cpu import hold_numpy
from rlspark.runtime.driver.spark.session import open_session

# Tests compare runs in this process with those on workers, which differ on a CPU with AVX-512 unless both are held.
hold_numpy(os.environ)
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# A shell starts background jobs with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def spark_context():
    """Four slots: two for the shared `rl`, and two for a test's own context."""
    session = open_session(None, "local[4]", None, 1)
    yield session.spark_context
    session.close()


@pytest.fixture(scope="session")
def rl_with(spark_context):
    def open_context(workers=2, **settings):
        return rlspark.RLContext(spark_context, min_workers=workers, max_workers=workers, **settings)

    return open_context


@pytest.fixture(scope="session")
def shared_rl(rl_with):
    with rl_with(workers=2) as context:
        yield context


@pytest.fixture(scope="session")
def rl(shared_rl):
    """A name that a folder or a module may override, and still reach the shared context."""
    return shared_rl


@pytest.fixture(scope="session")
def kafka_jars():
    from rlspark.runtime.pipeline.kafka.jars import broker_classpath

    try:
        return broker_classpath()
    except rlspark.PipelineError as error:
        if os.environ.get("RLSPARK_REQUIRE_KAFKA") == "1":
            raise
        pytest.skip(f"Kafka's jars cannot be had: {error}")


@pytest.fixture(scope="session")
def broker(kafka_jars):
    from rlspark.runtime.pipeline.kafka.broker import LocalBroker

    with LocalBroker() as running:
        yield running
