"""Small servers on loopback: proxies, and an API server that answers as a test tells it to."""

import base64
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import yaml

from pulumi_spur_provider.kubernetes.api import Api

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
HANG_UP = None


def status(code, **headers):
    body = {"kind": "Status", "message": f"said {code}"}
    return code, body, {name.replace("_", "-"): value for name, value in headers.items()}


def kubeconfig(cluster, user=None, **context):
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"} | context}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {}}],
        }
    )


def entries(text):
    """The cluster and the user of a kubeconfig that has one of each."""
    document = yaml.safe_load(text)
    return document["clusters"][0]["cluster"], document["users"][0]["user"]


def who_am_i(text_or_path):
    with closing(Api(str(text_or_path))) as api:
        return api.create(WHO_AM_I, {})["status"]["userInfo"]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def tls_context(pair, directory):
    (directory / "serving.pem").write_text(pair.certificate + pair.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "serving.pem")
    return context


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        pass  # such as a client that does not trust us


@contextmanager
def _serving(handler, tls=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.seen, server.address = [], f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def answering(answer, tls=None):
    """`answer(request)` gives a status, a body and headers, or None to hang up. `seen` has the requests."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            self.server.seen.append(self)
            if reply := answer(self):
                status, body, headers = reply
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response_only(status)
                for name, value in (
                    {"Content-Type": "application/json", "Content-Length": len(data)} | headers
                ).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    return _serving(Handler, tls)


def greeting(data):
    """A server of some other protocol."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1024)
            self.request.sendall(data)

    return _serving(Handler)


def proxy(scheme, to_port, login=None, tls=None):
    """It takes every client to that port of loopback, whatever was asked for. `seen` has what was."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if target := self.socks() if scheme == "socks5" else self.connect():
                self.server.seen.append(target)
                with socket.create_connection(("127.0.0.1", to_port)) as far, suppress(OSError):
                    other = {self.connection: far, far: self.connection}
                    while data := (end := select.select(list(other), [], [])[0][0]).recv(65536):
                        other[end].sendall(data)

        def connect(self):
            lines = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
            if login and f"Proxy-Authorization: Basic {encoded(login)}" not in lines:
                self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return None
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return lines[0].split()[1]

        def socks(self):
            read = self.rfile.read
            read(read(2)[1])
            self.wfile.write(b"\5\2" if login else b"\5\0")
            if login:
                given = b":".join([read(read(2)[1]), read(read(1)[0])]).decode()
                self.wfile.write(b"\1\0" if given == login else b"\1\1")
                if given != login:
                    return None
            host = read(read(1)[0]).decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
            port = int.from_bytes(read(2), "big")
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            return f"{host}:{port}"

    return _serving(Handler, tls)
