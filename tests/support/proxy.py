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
            is_websocket = False
            while proxy.state != "closed" and not (is_websocket and proxy.state == "down"):
                for side in select.select([ours, theirs], [], [], 0.05)[0]:
                    if not (content := side.recv(65536)):
                        return
                    is_websocket |= b"upgrade: websocket" in content.lower()
                    if proxy.state == "up" or not is_websocket:
                        (theirs if side is ours else ours).sendall(content)


@contextmanager
def proxy_to(port):
    """Its `state` for websockets is "up", "silent", which loses all that is sent, or "down".

    Other requests always pass, or JupyterLab would cover the page with a dialog.
    """
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.target, proxy.state = port, "up"
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.state = "closed"
            proxy.shutdown()
