"""An S3 service on loopback."""

import random
import urllib.request
from contextlib import contextmanager

import pytest


@contextmanager
def empty_bucket():
    """Yields the bucket's URL, a function that lists its objects, and the moto server."""
    from moto.server import ThreadedMotoServer
    from obstore.store import S3Store

    with pytest.MonkeyPatch.context() as patch:
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "dummy")
        patch.setenv("NO_PROXY", "127.0.0.1")
        moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        endpoint = "http://{}:{}".format(*moto.get_host_and_port())
        name = f"mail{random.SystemRandom().getrandbits(32)}"
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{name}", method="PUT")).close()
        store = S3Store(name, endpoint=endpoint, client_options={"allow_http": True})

        def contents():
            return {o["path"]: bytes(store.get(o["path"]).bytes()) for o in store.list().collect()}

        try:
            yield f"s3://{name}/jmapd?endpoint={endpoint}&region=us-east-1", contents, moto
        finally:
            moto.stop()
