"""A real S3-compatible server on loopback."""

import os
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def s3_server():
    """Yields a file system with the bucket `bucket`. Processes that start meanwhile inherit the way to it."""
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    try:
        with patch.dict(os.environ, environment):
            S3FileSystem.clear_instance_cache()
            files = S3FileSystem()
            files.mkdir("bucket")
            yield files
            files.rm("bucket", recursive=True)  # moto keeps its buckets for as long as the process lives.
    finally:
        S3FileSystem.clear_instance_cache()
        server.stop()
