import base64
import json
import logging
import ssl
import time
import traceback
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import UserScramCredentialUpsertion
from kafka.net.sasl.oauth import AbstractTokenProvider

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka.client import Client
from rlspark.runtime.pipeline.kafka.cluster import Cluster
from rlspark.runtime.pipeline.kafka.connection import BrokerError, FatalError
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.settings import Kafka
from tests.runtime.pipeline.ends import SECRET, eventually, join, noise, take

NO_SASL = dict.fromkeys(["sasl_mechanism", "sasl_plain_username", "sasl_plain_password"])
NO_TLS = dict.fromkeys(["ssl_cafile", "ssl_certfile"])


def find_controller(settings):
    """Logs in and makes a request, with no retry."""
    with closing(Client(Cluster(settings), 60)) as client:
        return client.controller()


def test_sasl_over_tls_carries_messages_and_logs_no_credential(secure, caplog):
    caplog.set_level(logging.DEBUG)
    value, settings = noise(2_000_000), Kafka(secure.servers, **secure.login)
    with closing(KafkaDriverEnd(settings, SECRET)) as driver, closing(join(driver, "a")) as node:
        driver.share("a", 1, value)
        node.send(value)
        assert take(node) == take(driver) == [value]
    assert secure.password not in repr(driver.address) + caplog.text


def test_a_client_logs_in_again_before_its_session_expires(secure):
    with closing(Client(Cluster(Kafka(secure.servers, **secure.login)), 60)) as client:
        server = client.controller()
        first = client._connections[server]
        eventually(first.needs_new_login)
        assert client.controller() == server
        assert client._connections[server] is not first


def test_a_private_authority_passes_where_python_checks_strictly(secure, monkeypatch):
    def as_in_python_3_13(**files):
        context = create_default_context(**files)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    create_default_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    assert find_controller(Kafka(secure.servers, **secure.login))
    own = {"ssl_context": lambda: as_in_python_3_13(cafile=secure.login["ssl_cafile"])}
    with pytest.raises(FatalError, match=r"not trusted.*key usage"):
        find_controller(Kafka(secure.servers, **secure.login | own))


def test_scram(secure):
    with closing(KafkaAdminClient(bootstrap_servers=secure.servers, **secure.login)) as admin:
        admin.alter_user_scram_credentials([UserScramCredentialUpsertion("walker", "SCRAM-SHA-512", "sécret")])
        eventually(lambda: "walker" in admin.describe_user_scram_credentials())
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_plain_username": "walker", "sasl_plain_password": "sécret"}
    assert find_controller(Kafka(secure.servers, **secure.login | login))


def test_oauth(secure):
    class Unsigned(AbstractTokenProvider):
        def token(self):
            parts = [{"alg": "none"}, {"sub": "robot", "exp": time.time() + 600}]
            return "".join(
                base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
            )

    login = NO_SASL | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": Unsigned()}
    assert find_controller(Kafka(secure.servers, **secure.login | login))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"sasl_plain_password": "wrong-horse"}, "refused the SASL credentials"),
        ({"sasl_mechanism": "SCRAM-SHA-512"}, "refused the SASL credentials"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "does not take sasl_mechanism='SCRAM-SHA-256'.*offers.*PLAIN"),
        ({"ssl_cafile": None}, "TLS certificate .* is not trusted"),
        ({"ssl_cafile": __file__}, "cannot load the TLS files"),
        (NO_TLS | {"security_protocol": "SASL_PLAINTEXT"}, "expects TLS"),
    ],
)
def test_a_wrong_login_is_named_without_the_password(secure, mistake, cause):
    settings = Kafka(secure.servers, **secure.login | mistake)
    with pytest.raises(PipelineError, match=cause) as raised:
        KafkaDriverEnd(settings, SECRET)
    assert "-horse" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"ssl_certfile": None}, "ssl_certfile"), (NO_SASL | {"security_protocol": "SSL"}, "expect a SASL login")],
)
def test_a_broker_that_only_hangs_up_gets_the_likely_cause(secure, mistake, cause):
    with pytest.raises(BrokerError, match=cause):
        find_controller(Kafka(secure.servers, **secure.login | mistake))


def test_a_certificate_for_another_host_is_refused(secure):
    with pytest.raises(PipelineError, match=r"not trusted.*localhost"):
        KafkaDriverEnd(Kafka(secure.servers.replace("127.0.0.1", "localhost"), **secure.login), SECRET)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({}, "TLS handshake"), (NO_TLS | {"security_protocol": "SASL_PLAINTEXT"}, "no SASL")],
)
def test_security_that_the_broker_lacks_is_named(broker, secure, mistake, cause):
    with pytest.raises(BrokerError, match=cause):
        find_controller(Kafka(broker.servers, **secure.login | mistake))
