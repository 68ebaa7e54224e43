"""A broker with TLS, SASL and ACLs, and throwaway certificates for it."""

import subprocess

from kafka import admin as kafka

from tests.brokers.compose import admin_at, free_ports

PASSWORD = "c0rrect/h@rse"
KEY_PASSWORD = "battery-staple"
# Each listener's name is also its key in `Secured.servers`.
PROTOCOLS = {"SASLTLS": "SASL_SSL", "SASLCLEAR": "SASL_PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL"}
_SECURITY = "org.apache.kafka.common.security"


def make_certificates(folder):
    def issue(name, *options):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2", "-subj", f"/CN={name}"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*command, *files, *options], cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("authority", "-nodes")
    issue("stranger", "-nodes")
    issue("broker", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("ada", "-passout", f"pass:{KEY_PASSWORD}", *signed)
    (folder / "keystore.pem").write_text(
        "".join((folder / f"broker.{e}").read_text() for e in ("key", "pem"))
    )


class Secured:
    """Its plain listener is the administrator's. Users `ada` and `bob` may do only what `allow` adds."""

    def __init__(self, folder):
        make_certificates(folder)
        self.folder = folder
        ports = zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True)
        self.servers = {name: f"127.0.0.1:{port}" for name, port in ports}

    def settings(self, node, so_far):
        self._plain_address = node.address
        listeners = "".join(f",{name}://{server}" for name, server in self.servers.items())
        protocols = "".join(f",{name}:{protocol}" for name, protocol in PROTOCOLS.items())
        plain = f'{_SECURITY}.plain.PlainLoginModule required user_ada="{PASSWORD}" user_bob="{PASSWORD}";'
        scram = f"{_SECURITY}.scram.ScramLoginModule required;"
        return {
            "listeners": so_far["listeners"] + listeners,
            "advertised.listeners": so_far["advertised.listeners"] + listeners,
            "listener.security.protocol.map": so_far["listener.security.protocol.map"] + protocols,
            "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasltls.plain.sasl.jaas.config": plain,
            "listener.name.sasltls.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasltls.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.saslclear.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.saslclear.plain.sasl.jaas.config": plain,
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "authority.pem",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def add_scram_user(self, user):
        with admin_at(self._plain_address) as admin:
            for mechanism in (kafka.ScramMechanism.SCRAM_SHA_256, kafka.ScramMechanism.SCRAM_SHA_512):
                credential = kafka.UserScramCredentialUpsertion(user, mechanism, PASSWORD)
                admin.alter_user_scram_credentials([credential])

    def allow(self, user, resource_type, prefix, *operations):
        pattern = kafka.ResourcePattern(
            kafka.ResourceType[resource_type], prefix, kafka.ACLResourcePatternType.PREFIXED
        )
        rules = [
            kafka.ACL(f"User:{user}", "*", kafka.ACLOperation[name], kafka.ACLPermissionType.ALLOW, pattern)
            for name in operations
        ]
        with admin_at(self._plain_address) as admin:
            assert not admin.create_acls(rules)["failed"]
