"""S3 on loopback: moto, behind a proxy that can refuse, hang or cut its replies."""

import logging
import socket
import socketserver
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

from conformance.faults.relay import Loopback

VARIABLES = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "NO_PROXY": "*"}
REFUSE, HANG, CUT = "refuse", "hang", "cut"
_SLOW_DOWN = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 36\r\nConnection: close\r\n\r\n"
    b"<Error><Code>SlowDown</Code></Error>"
)


class _Passage(socketserver.BaseRequestHandler):
    """moto closes a connection after each reply, so this carries one request."""

    def handle(self):
        proxy, client = self.server, self.request
        if proxy.trouble == REFUSE:
            if proxy.random.random() < 0.5:
                client.recv(65536)
                client.sendall(_SLOW_DOWN)
            return
        with socket.create_connection(proxy.behind) as moto:
            threading.Thread(target=self._carry, args=[client, moto], daemon=True).start()
            # The request takes effect, whatever becomes of the reply.
            reply = b"".join(iter(lambda: moto.recv(65536), b""))
        while proxy.trouble == HANG:
            time.sleep(0.02)
        end = proxy.random.randrange(len(reply)) if proxy.trouble == CUT else None
        client.sendall(reply[:end])

    def _carry(self, client, moto):
        with suppress(OSError):
            while data := client.recv(65536):
                moto.sendall(data)
        with suppress(OSError):
            moto.shutdown(socket.SHUT_RDWR)


@contextmanager
def bucket(random):
    """Yields the proxy, which has the bucket's `url`, and its `trouble` to set."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        with Loopback(_Passage) as proxy:
            proxy.behind, proxy.random, proxy.trouble = moto.get_host_and_port(), random, None
            endpoint, name = f"http://127.0.0.1:{proxy.port}", f"faults{proxy.port}"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(urllib.request.Request(f"{endpoint}/{name}", method="PUT")).close()
            proxy.url = f"s3://{name}/jmapd?endpoint={endpoint}&region=us-east-1"
            yield proxy
    finally:
        moto.stop()
