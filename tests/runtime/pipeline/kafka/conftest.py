import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from kafka import KafkaAdminClient

from rlspark.runtime.pipeline.kafka.broker import LocalBroker

USER, PASSWORD = "robot", "correct-horse-battery"


@pytest.fixture(scope="session")
def admin(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        yield admin


@pytest.fixture
def dead_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def without_key_usage(authority):
    """The authority's certificate as `openssl req -x509` makes it, which RFC 5280 does not allow."""
    full = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    dates = full.not_valid_before_utc, full.not_valid_after_utc
    extensions = [extension for extension in full.extensions if not isinstance(extension.value, x509.KeyUsage)]
    builder = x509.CertificateBuilder(full.issuer, full.subject, key.public_key(), 1, *dates, extensions)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def write_identity(certificate, path):
    """Key and certificate in one PEM file, with the key as PKCS #8, which is all that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())
    return str(path)


@pytest.fixture(scope="session")
def secure(kafka_jars, tmp_path_factory):
    """A broker that asks for SASL over TLS, a client certificate and a new login every second, and how to log in."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    (folder / "ca.pem").write_bytes(without_key_usage(authority))
    module = "org.apache.kafka.common.security"
    listener = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": write_identity(authority.issue_cert("127.0.0.1"), folder / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "ca.pem"),
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "plain.sasl.jaas.config": f'{module}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
        "plain.connections.max.reauth.ms": "1000",
        "scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        "oauthbearer.sasl.jaas.config": f"{module}.oauthbearer.OAuthBearerLoginModule required;",
    }
    login = {
        "security_protocol": "SASL_SSL",
        "ssl_cafile": str(folder / "ca.pem"),
        "ssl_certfile": write_identity(authority.issue_cert("client.example"), folder / "client.pem"),
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": USER,
        "sasl_plain_password": PASSWORD,
    }
    properties = {f"listener.name.clients.{name}": value for name, value in listener.items()}
    with LocalBroker(protocol="SASL_SSL", properties=properties) as started:
        yield SimpleNamespace(servers=started.servers, login=login, password=PASSWORD)
