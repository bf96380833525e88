"""A real S3 server on loopback, and a proxy in front of it that adds delays and faults.

The server is SeaweedFS, which `make peers` installs. A client must get `environment()`. Without it, the
client would ask a cloud's metadata service for credentials.
"""

import contextlib
import http.client
import http.server
import json
import random
import socket
import subprocess
import threading
import time
from typing import NamedTuple

from benchmarks.peers import PEERS

BUCKET = "corpora"
KEY, SECRET = "writer", "made-up-secret"
READ_ONLY_KEY = "reader"
SECONDS_TO_START = 90
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


def environment(port, key=KEY):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "no_proxy": "127.0.0.1",
    }


def free_ports(count):
    """Returns ports below those that the kernel hands out, so that none is taken in the meantime."""
    ports = []
    for port in random.SystemRandom().sample(range(10_000, 20_000), 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            break
    return ports


@contextlib.contextmanager
def running_server(folder):
    """Yields the port of a server that has the empty bucket BUCKET, and keeps its data in `folder`."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in ((KEY, ["Admin", "Read", "Write", "List"]), (READ_ONLY_KEY, ["Read", "List"]))
    ]
    (folder / "data").mkdir(parents=True)
    (folder / "identities.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "dir": "data",
        "ip": "127.0.0.1",
        "s3.config": "identities.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 4096,
        "volume.max": 100,
        "volume.minFreeSpace": "100MiB",
    }
    command = [PEERS / "s3/bin/weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with open(folder / "log", "wb") as log, subprocess.Popen(command, cwd=folder, stderr=log) as server:
        try:
            _create_bucket(ports["s3.port"], server, folder / "log")
            yield ports["s3.port"]
        finally:
            server.kill()


def client(port):
    """Returns botocore's own client, which shares no code with what is tested."""
    import botocore.config
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 0}, proxies={}),
    )


def _create_bucket(port, server, log):
    import botocore.exceptions

    s3 = client(port)
    errors = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
    deadline = time.monotonic() + SECONDS_TO_START
    while time.monotonic() < deadline and server.poll() is None:
        with contextlib.suppress(*errors):
            s3.create_bucket(Bucket=BUCKET)
        # A new server holds up one of its first writes for a quarter of a minute, while it adds volumes.
        with contextlib.suppress(*errors):
            for _ in range(3):
                s3.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 16))
            s3.delete_object(Bucket=BUCKET, Key="ready")
            return
        time.sleep(0.2)
    raise RuntimeError(f"The S3 server did not start:\n{log.read_text()[-3000:]}")


class Request(NamedTuple):
    method: str
    path: str


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on to a port. `fault(request)` may wait, and returns None or one of these:

    - "throttle": the reply is S3's 503.
    - "drop": the connection is closed before the request is passed on.
    - "cut": the request is carried out, but the connection is closed in the middle of the reply.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target_port = port
        self.fault = lambda request: None
        self.requests = []
        self.bytes_sent = 0

    def handle_error(self, request, client_address):
        """Clients are killed on purpose, so their broken connections are no news."""


@contextlib.contextmanager
def running_proxy(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        request = Request(self.command, self.path)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if fault == "drop" or len(body) < length:
            self.close_connection = True
        elif fault == "throttle":
            self.reply(503, {"Content-Length": len(SLOW_DOWN)}, SLOW_DOWN)
        else:
            status, headers, content = self.ask_server(body)
            self.close_connection = fault == "cut"
            if fault != "cut":
                self.reply(status, headers, content)
            elif content:
                self.reply(status, headers, content[: len(content) // 2])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def ask_server(self, body):
        # The Host header is signed, so it is passed on as it came.
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target_port)) as server:
            server.request(self.command, self.path, body, headers)
            response = server.getresponse()
            content = response.read()
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        return response.status, {"Content-Length": len(content)} | headers, content

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(content)
            self.wfile.write(content)

    def log_message(self, *_):
        pass
