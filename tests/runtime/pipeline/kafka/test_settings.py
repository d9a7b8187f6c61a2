import pickle
import ssl
import subprocess
import sys

import pytest

from rlspark.errors import InputError
from rlspark.runtime.pipeline.kafka.settings import Kafka

LOGIN = {
    "security_protocol": "sasl_ssl",
    "sasl_mechanism": "plain",
    "sasl_plain_username": "robot",
    "sasl_plain_password": "hunter2",
}


@pytest.mark.parametrize(
    ("servers", "where"),
    [
        ("a:1,b:2", "a:1,b:2"),
        (" a:1 , b:2,\n", "a:1,b:2"),
        (["a:1", "b.example"], "a:1,b.example:9092"),
        (("Kafka://a:1/", "kafka://10.0.0.1:2"), "a:1,10.0.0.1:2"),
        ("[::1]:9", "[::1]:9"),
    ],
)
def test_servers_as_users_write_them(servers, where):
    assert Kafka(servers).where == where


@pytest.mark.parametrize(
    "servers", ["", [], None, 9092, b"a:1", [("a", 1)], "a:0", "a:65536", "a:x", ":1", "a..b:1", "http://a:1", "::1"]
)
def test_bad_servers_are_refused(servers):
    with pytest.raises(InputError, match="host:port"):
        Kafka(servers)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"security.protocol": "SSL"}, "Did you mean 'security_protocol'"),
        ({"sasl_password": "hunter2"}, "Did you mean 's.*_password'"),
        ({"security_protocol": "SASL-SSL"}, "Did you mean 'SASL_SSL'"),
        ({"security_protocol": "SASL_SSL"}, "needs sasl_mechanism"),
        ({"sasl_plain_password": "hunter2"}, "no effect.*SASL_SSL"),
        ({"ssl_cafile": __file__}, "no effect.*'SSL'"),
        ({"acks": 0}, "chooses .* itself"),
        ({"delivery_timeout_ms": 0}, "above 0"),
        ({"bootstrap_timeout_ms": "5"}, "above 0"),
        ({"request_timeout_ms": 1e12}, "at most"),
        (LOGIN | {"sasl_mechanism": "SCRAM-SHA256"}, "Did you mean 'SCRAM-SHA-256'"),
        (LOGIN | {"sasl_plain_password": None}, "needs sasl_plain_password"),
        (LOGIN | {"sasl_plain_password": b"hunter2"}, "must be a str"),
        (LOGIN | {"ssl_check_hostname": "no"}, "true or false"),
        (LOGIN | {"ssl_cafile": "/no/such.pem"}, "/no/such.pem.*no such file"),
        (LOGIN | {"ssl_keyfile": "-----BEGIN PRIVATE KEY-----hunter2"}, "path of a PEM file"),
        (LOGIN | {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "function that returns"),
    ],
)
def test_bad_settings_get_advice_without_credentials(config, advice):
    with pytest.raises(InputError, match=advice) as raised:
        Kafka("a:1", **config)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("servers", ["robot:hunter2@a:1", "robot:hunter2,x@a:1", "a:1?password=hunter2"])
def test_credentials_in_an_address_are_refused_and_not_echoed(servers):
    with pytest.raises(InputError, match="sasl_plain_password") as raised:
        Kafka(servers)
    assert "hunter2" not in str(raised.value)


def test_credentials_travel_but_do_not_show():
    settings = pickle.loads(pickle.dumps(Kafka("a:1", **LOGIN)))
    assert settings.config()["sasl_plain_password"] == "hunter2"
    assert repr(settings) == str(settings) == "Kafka('a:1', security_protocol='SASL_SSL')"


def test_settings_load_no_kafka_client():
    code = "import sys, rlspark; rlspark.Kafka('a:1'); print('kafka' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
