"""A real Iceberg REST catalog on loopback, with the S3 server that holds its tables: SeaweedFS."""

import json
import os
import random
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.servers import fresh_name, wait_until

KEY, SECRET = "key", "hush"
_ROLE = "arn:aws:iam::role/vend"


def _policy(**statement):
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]}


# The catalog assumes this role for each table, and narrows it to that table's folder.
_IAM = {
    "sts": {"tokenDuration": "1h", "maxSessionLength": "12h", "issuer": "test", "signingKey": "c2lnbi1f" * 8},
    "policies": [{"name": "all", "document": _policy(Action=["s3:*"], Resource=["*"])}],
    "roles": [
        {
            "roleName": "vend",
            "roleArn": _ROLE,
            "attachedPolicies": ["all"],
            "trustPolicy": _policy(
                Principal={"Federated": "iceberg-catalog"}, Action=["sts:AssumeRoleWithCredentials"]
            ),
        }
    ],
}


class Rest:
    """`options` hold no storage keys, so the catalog must vend them. `catalog` is pyiceberg's own client."""

    def __init__(self, uri, endpoint):
        from botocore.session import Session
        from pyiceberg.catalog.rest import RestCatalog

        self.uri, self.endpoint = uri, endpoint
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        Session().create_client("s3tables", "us-east-1", endpoint_url=endpoint, **keys).create_table_bucket(name="lake")
        login = {"uri": uri, "warehouse": "s3://lake", "credential": f"{KEY}:{SECRET}"}
        self.options = login | {"endpoint_url": endpoint, "region": "us-east-1"}
        self.keys = {"access_key_id": KEY, "secret_access_key": SECRET}
        self.connection = self.connection_with()
        settings = {
            "s3.endpoint": endpoint,
            "s3.region": "us-east-1",
            "s3.access-key-id": KEY,
            "s3.secret-access-key": SECRET,
            "oauth2-server-uri": f"{uri}/v1/oauth/tokens",
        }
        self.catalog = RestCatalog("test", **login, **settings)

    def connection_with(self, **changes):
        return " ".join(f"\"{name}\" = '{value}'" for name, value in (self.options | changes).items())

    def namespace(self):
        self.catalog.create_namespace(name := fresh_name("space"))
        return name


def _free_ports(count):
    """SeaweedFS also takes each one plus 10,000."""
    while True:
        first = random.SystemRandom().randrange(11_000, 22_000)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                for each in (port, port + 10_000):
                    stack.enter_context(socket.socket()).bind(("127.0.0.1", each))
            return range(first, first + count)


@contextmanager
def running_rest(folder):
    master, volume, filer, s3, rest = _free_ports(5)
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "t", "credentials": keys, "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "iam.json").write_text(json.dumps(_IAM))
    flags = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -volume.max=0"
        f" -master.volumeSizeLimitMB=64 -master.port={master} -volume.port={volume} -filer.port={filer}"
        f" -s3 -s3.port={s3} -s3.config=s3.json -s3.port.iceberg={rest} -s3.port.lance=0"
        f" -s3.iam.config=iam.json -s3.iceberg.credentialRole={_ROLE}"
    )
    command = [Path(sys.executable).with_name("weed"), "server", *flags.split()]
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env=os.environ | {"TMPDIR": str(folder)}
        )

    def listening():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as one, socket.socket() as other:
            return not one.connect_ex(("127.0.0.1", rest)) and not other.connect_ex(("127.0.0.1", s3))

    try:
        wait_until(listening)
        yield Rest(f"http://127.0.0.1:{rest}", f"http://127.0.0.1:{s3}")
    finally:
        process.kill()
        process.wait()
