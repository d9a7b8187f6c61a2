import base64
import json
import logging
import time
import traceback
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import UserScramCredentialUpsertion
from kafka.net.sasl.oauth import AbstractTokenProvider

from rlspark.core.errors import PipelineError
from rlspark.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.pipeline.kafka.settings import Kafka
from tests.pipeline.ends import SECRET, eventually, join, noise, take

NO_SASL = dict.fromkeys(["sasl_mechanism", "sasl_plain_username", "sasl_plain_password"])
NO_TLS = dict.fromkeys(["ssl_cafile", "ssl_certfile"])


def assert_carries(settings, pause=0):
    value = noise(2_000_000)
    with closing(KafkaDriverEnd(settings, SECRET)) as driver, closing(join(driver, "a")) as node:
        time.sleep(pause)
        driver.share("a", 1, value)
        node.send(value)
        assert take(node) == take(driver) == [value]
        return repr(driver.address)


def test_sasl_over_tls_outlasts_its_login_and_logs_no_credential(secure, caplog):
    caplog.set_level(logging.DEBUG)
    address = assert_carries(Kafka(secure.servers, **secure.login), pause=1.1)
    assert secure.password not in address + caplog.text


def test_scram(secure):
    with closing(KafkaAdminClient(bootstrap_servers=secure.servers, **secure.login)) as admin:
        admin.alter_user_scram_credentials([UserScramCredentialUpsertion("walker", "SCRAM-SHA-512", "sécret")])
        eventually(lambda: "walker" in admin.describe_user_scram_credentials())
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_plain_username": "walker", "sasl_plain_password": "sécret"}
    assert_carries(Kafka(secure.servers, **secure.login | login))


def test_oauth(secure):
    class Unsigned(AbstractTokenProvider):
        def token(self):
            parts = [{"alg": "none"}, {"sub": "robot", "exp": time.time() + 600}]
            return "".join(
                base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
            )

    login = NO_SASL | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": Unsigned()}
    assert_carries(Kafka(secure.servers, **secure.login | login))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"sasl_plain_password": "wrong-horse"}, "refused the SASL credentials"),
        ({"sasl_mechanism": "SCRAM-SHA-512"}, "refused the SASL credentials"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "does not take sasl_mechanism='SCRAM-SHA-256'.*offers.*PLAIN"),
        ({"ssl_cafile": None}, "TLS certificate .* is not trusted"),
        ({"ssl_cafile": __file__}, "cannot load the TLS files"),
        ({"ssl_certfile": None, "bootstrap_timeout_ms": 1500}, "ssl_certfile"),
        (NO_SASL | {"security_protocol": "SSL", "bootstrap_timeout_ms": 1500}, "expect a SASL login"),
        (NO_TLS | {"security_protocol": "SASL_PLAINTEXT"}, "expects TLS"),
    ],
)
def test_a_wrong_login_is_named_without_the_password(secure, mistake, cause):
    settings = Kafka(secure.servers, **secure.login | mistake)
    with pytest.raises(PipelineError, match=cause) as raised:
        KafkaDriverEnd(settings, SECRET)
    assert "-horse" not in "".join(traceback.format_exception(raised.value))


def test_a_certificate_for_another_host_is_refused(secure):
    with pytest.raises(PipelineError, match=r"not trusted.*localhost"):
        KafkaDriverEnd(Kafka(secure.servers.replace("127.0.0.1", "localhost"), **secure.login), SECRET)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"bootstrap_timeout_ms": 1000}, "TLS handshake"), (NO_TLS | {"security_protocol": "SASL_PLAINTEXT"}, "no SASL")],
)
def test_security_that_the_broker_lacks_is_named(broker, secure, mistake, cause):
    with pytest.raises(PipelineError, match=cause):
        KafkaDriverEnd(Kafka(broker.servers, **secure.login | mistake), SECRET)
