"""A relay on loopback whose connections can be dropped, as a bad network drops them."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, ours = self.server, self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as theirs:
            while proxy.state != "down":
                for side in select.select([ours, theirs], [], [], 0.05)[0]:
                    if not (content := side.recv(65536)):
                        return
                    if proxy.state == "up":
                        (theirs if side is ours else ours).sendall(content)


@contextmanager
def proxy_to(port):
    """Its `state` is "up", "silent", in which it loses all that is sent, or "down"."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.target, proxy.state = port, "up"
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.state = "down"
            proxy.shutdown()
