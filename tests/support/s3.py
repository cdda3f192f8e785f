"""An S3 server on loopback: moto, checking signatures, behind a proxy that counts, delays and fails requests."""

import copy
import http.client
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from support.servers import wait_until

ALLOW_ALL = json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]})

# moto rebuilds the URL that it checks a signature against, and loses the client's escapes on the way.
_MOTO = """
from urllib.parse import urlsplit
import flask
from moto.iam import access_control
from moto.server import main

def request(method, url, **rest):
    return AWSRequest(method=method, url="http://" + urlsplit(url).netloc + flask.request.environ["RAW_URI"], **rest)

AWSRequest, access_control.AWSRequest = access_control.AWSRequest, request
main(["-H", "127.0.0.1", "-p", "0"])
"""


class Request(NamedTuple):
    method: str
    key: str  # empty for a listing, and for STS
    bytes: int  # of the response's body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, content = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response_only(status)
        headers = {"content-length": len(content)} | {name.lower(): value for name, value in headers}
        for name, value in headers.items():
            if name not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = respond


class Server(ThreadingHTTPServer):
    """`answer(method, target, headers, body)` gives the status, the headers as pairs, and the content."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class S3:
    """Only what pgmoor sends goes through the proxy, so `requests` holds nothing of the test's own uploads."""

    bucket = "lake"

    def __init__(self, port):
        self._port = port
        self.requests = []
        self.delay = 0  # seconds added to each request
        self.hook = None  # called with (method, key) first; may return (status, code) to fail the request
        self.proxy = Server(self.answer)
        self.endpoint = self.proxy.endpoint
        self._keys = "setup", "setup"
        iam = self.client("iam")
        iam.create_user(UserName="owner")
        key = iam.create_access_key(UserName="owner")["AccessKey"]
        iam.put_user_policy(UserName="owner", PolicyName="all", PolicyDocument=ALLOW_ALL)
        self._keys = self.key_id, self.secret = key["AccessKeyId"], key["SecretAccessKey"]
        self._s3 = self.client("s3")
        self._s3.create_bucket(Bucket=self.bucket)
        self.options = {
            "endpoint_url": self.endpoint,
            "region": "us-east-1",
            "access_key_id": self.key_id,
            "secret_access_key": self.secret,
        }
        self.connection = self.connection_with()

    def client(self, service):
        from botocore.session import Session

        return Session().create_client(
            service,
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{self._port}",
            aws_access_key_id=self._keys[0],
            aws_secret_access_key=self._keys[1],
        )

    def connection_with(self, **changes):
        return " ".join(f"{name.upper()} = '{value}'" for name, value in (self.options | changes).items())

    def url(self, prefix=""):
        return f"s3://{self.bucket}/{prefix}"

    def put(self, key, data):
        self._s3.put_object(Bucket=self.bucket, Key=key, Body=data)

    def delete(self, key):
        self._s3.delete_object(Bucket=self.bucket, Key=key)

    def upload(self, folder, prefix):
        """Gives the prefix's URL."""
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.put(f"{prefix.rstrip('/')}/{path.relative_to(folder)}".lstrip("/"), path.read_bytes())
        return self.url(prefix)

    @contextmanager
    def isolated(self):
        """The same objects behind another proxy, which servers that follow other tests' tables do not know."""
        own = copy.copy(self)
        with Server(own.answer) as own.proxy:
            own.requests, own.delay, own.hook, own.endpoint = [], 0, None, own.proxy.endpoint
            own.options = self.options | {"endpoint_url": own.endpoint}
            own.connection = own.connection_with()
            yield own

    def reset(self):
        self.requests.clear()
        self.delay, self.hook = 0, None

    def answer(self, method, target, headers, body):
        key = unquote(urlsplit(target).path).lstrip("/").partition("/")[2]
        time.sleep(self.delay)
        fault = self.hook and self.hook(method, key)
        if not fault and "Authorization" not in headers:  # in IAM mode moto breaks on these
            fault = 403, "AccessDenied"
        if fault:
            answer = fault[0], [], f"<Error><Code>{fault[1]}</Code></Error>".encode()
        else:
            answer = self.forward(method, target, headers, body)
        self.requests.append(Request(method, key, len(answer[2])))
        return answer

    def forward(self, method, target, headers, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            upstream.request(method, target, body or None, dict(headers))
            response = upstream.getresponse()
            return response.status, response.getheaders(), response.read()
        finally:
            upstream.close()


@contextmanager
def running_s3(folder):
    log = Path(folder) / "moto.log"
    settings = {"INITIAL_NO_AUTH_ACTION_COUNT": "3", "AWS_EC2_METADATA_DISABLED": "true"}
    with open(log, "wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", _MOTO], stdout=output, stderr=output, env=os.environ | settings
        )

    def port():
        assert process.poll() is None, log.read_text()
        return re.search(r"Running on http://127.0.0.1:(\d+)\s", log.read_text())

    try:
        server = S3(int(wait_until(port)[1]))
        with server.proxy:
            yield server
    finally:
        process.kill()
        process.wait()
