"""A SeaweedFS S3 server on the loopback interface. Tests use it through the `bucket` fixture."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

ACCESS_KEY, SECRET_KEY, READ_ONLY_ACCESS_KEY = "dummy-access-key", "dummy/secret-key", "dummy-reader-key"
BUCKET_NAME, PUBLIC_BUCKET_NAME = "longflow", "public"
STARTUP_TIMEOUT_SECONDS = 180
_PORT_OPTIONS = [
    f"{service}.port{suffix}" for service in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")
]


@contextmanager
def connect_to_s3_server(wait_for_endpoint):
    """Create two buckets on a server and yield its endpoint. Subprocesses inherit the AWS configuration."""
    from s3fs import S3FileSystem  # slow to import

    endpoint = wait_for_endpoint()
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        client = S3FileSystem(skip_instance_cache=True)
        for bucket_name in BUCKET_NAME, PUBLIC_BUCKET_NAME:
            client.mkdir(bucket_name)
            # The first write waits for the server to allocate volumes. It must not be a test's own write,
            # which could be retried and then land after a later one.
            client.pipe_file(f"{bucket_name}/warm-up", b"warm-up")
        yield endpoint


def _find_free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def _remove_socket_files(ports):
    """Delete the server's Unix sockets, whose directory no option changes."""
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


def start_s3_server(directory, stack):
    """Start a server and register its shutdown with `stack`. Return the `wait_for_endpoint` function."""
    permissions = {ACCESS_KEY: ["Admin", "Read", "List", "Write"], READ_ONLY_ACCESS_KEY: ["Read", "List"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
        for key, actions in permissions.items()
    ]
    identities.append(
        {"name": "anonymous", "actions": [f"{verb}:{PUBLIC_BUCKET_NAME}" for verb in ("Read", "List")]}
    )
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = dict(zip(_PORT_OPTIONS, _find_free_ports(len(_PORT_OPTIONS)), strict=True))
    options = {
        **ports,
        "dir": directory,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.electionTimeout": "500ms",  # there is only one master
        "master.volumeSizeLimitMB": 256,
        "volume.max": 100,
        "volume.minFreeSpace": "10MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": directory / "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    log_path = directory / "log"
    log_file = stack.enter_context(log_path.open("w"))
    flags = [f"-{name}={value}" for name, value in options.items()]
    server = subprocess.Popen(
        ["weed", f"-logdir={directory}", "server", *flags], cwd=directory, stdout=log_file, stderr=log_file
    )
    stack.callback(_remove_socket_files, ports.values())
    stack.callback(server.wait)
    stack.callback(server.kill)
    return partial(_wait_for_endpoint, f"http://127.0.0.1:{ports['s3.port']}", server, log_path)


def _wait_for_endpoint(endpoint, server, log_path):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        try:
            opener.open(f"{endpoint}/status", timeout=10)
            return endpoint
        except OSError:
            assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)
