"""An SMTP server on loopback, which keeps what jmapd hands it for the outside."""

import socketserver
import threading


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 relay\r\n")
        for line in self.rfile:
            if line.upper() == b"DATA\r\n":
                self.wfile.write(b"354 Go on\r\n")
                self._receive()
            self.wfile.write(b"221 Bye\r\n" if line.upper() == b"QUIT\r\n" else b"250 OK\r\n")

    def _receive(self):
        lines = []
        for line in self.rfile:
            if line == b".\r\n":
                self.server.received.append(b"".join(lines))
                return
            lines.append(line.removeprefix(b"."))


class Loopback(socketserver.ThreadingTCPServer):
    """Serves in a thread for as long as it is entered."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Peers are killed here."""


class Relay(Loopback):
    def __init__(self):
        super().__init__(_Session)
        self.received = []

    def collect(self):
        return [self.received.pop(0) for _ in range(len(self.received))]
