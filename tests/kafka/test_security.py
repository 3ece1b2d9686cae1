"""TLS and SASL/SCRAM, against a broker that demands both."""

import subprocess
from contextlib import closing

import pandas as pd
import pytest
import trustme
from cluster import NEVER_SILENT, Broker, Site, wait_until
from drives import leg, replay, same_segments
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from wattline.kafka.broker import free_port

PASSWORD = "correct-horse-7"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Settings for each listener: one takes a login over TLS, and the other a client certificate."""
    folder, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in {"server": "127.0.0.1", "client": "worker.invalid"}.items():
        key = authority.issue_cert(identity)
        pkcs8 = subprocess.run(
            ["openssl", "pkcs8", "-topk8", "-nocrypt"],
            input=key.private_key_pem.bytes(),
            capture_output=True,
            check=True,
        )
        (folder / f"{name}.pem").write_bytes(pkcs8.stdout + key.cert_chain_pems[0].bytes())
    plain, login, mutual = free_port(), free_port(), free_port()
    listeners = {"PLAINTEXT": plain, "SASL_SSL": login, "SSL": mutual}
    overrides = {
        "listeners": "".join(f"{name}://127.0.0.1:{port}," for name, port in listeners.items())
        + "CONTROLLER://{controller}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT," + ",".join(f"{name}:{name}" for name in listeners),
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{SCRAM_MODULE} required;",
        "listener.name.ssl.ssl.client.auth": "required",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "server.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "ca.pem"),
    }
    broker = Broker(folder, overrides, plain)
    with broker, closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion("fleet", ScramMechanism.SCRAM_SHA_512, PASSWORD)]
        )
        yield {
            "admin": admin,
            "login": {
                "address": f"127.0.0.1:{login}",
                "ca_file": folder / "ca.pem",
                "username": "fleet",
                "password": PASSWORD,
            },
            "certificate": {
                "address": f"127.0.0.1:{mutual}",
                "ca_file": folder / "ca.pem",
                "cert_file": folder / "client.pem",
            },
        }


@pytest.fixture
def recording(tmp_path):
    pd.DataFrame(leg(0, 200)).to_csv(tmp_path / "bus.csv", index=False)
    return tmp_path / "bus.csv"


@pytest.mark.parametrize("listener", ["login", "certificate"])
def test_every_client_connects(guarded, model, recording, tmp_path, listener):
    with Site(folder=tmp_path, **guarded[listener]) as site:
        worker = site.worker(model, **NEVER_SILENT)
        assert site.run("produce", recording, "--speed", "max").exit_status() == 0
        wait_until(lambda: same_segments(site.latest("trips"), replay(recording, model)), "the trip")
        wait_until(lambda: any(b"tick" in message.value for message in site.messages("telemetry")), "a tick")
        assert PASSWORD not in worker.log


@pytest.mark.parametrize("mistake", [{"password": "wrong-horse-8"}, {"ca_file": None}])
def test_a_wrong_password_or_an_unknown_authority_gives_one_message(guarded, recording, tmp_path, mistake):
    settings = {name: value for name, value in (guarded["login"] | mistake).items() if value}
    with Site(folder=tmp_path, **settings) as site:
        producer = site.run("produce", recording)
        assert producer.exit_status() == 2
        [message] = producer.log.splitlines()
        assert "TLS and login" in message and "horse" not in message


@pytest.mark.parametrize(
    ("kind", "suffix", "allowed", "words"),
    [
        ("GROUP", "", "DESCRIBE", "the consumer group"),
        ("TRANSACTIONAL_ID", "-telemetry-2", "DESCRIBE", "a transactional id"),
        ("TOPIC", ".power", "READ", "a topic"),
        ("TOPIC", ".telemetry", "WRITE", "a topic"),
    ],
)
def test_a_worker_that_is_refused_access_exits_2(guarded, tmp_path, kind, suffix, allowed, words):
    with Site(folder=tmp_path, **guarded["login"]) as site:
        site.send(leg(0, 100))
        resource = ResourcePattern(ResourceType[kind], site.kafka.prefix + suffix)
        guarded["admin"].create_acls([ACL("User:fleet", "*", ACLOperation[allowed], ACLPermissionType.ALLOW, resource)])
        worker = site.run("worker")
        assert worker.exit_status() == 2
        assert f"refuses access to {words}" in worker.log
