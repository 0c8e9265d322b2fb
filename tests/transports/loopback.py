"""A scripted HTTP server and a proxy, on loopback, that say exactly what a test tells them to."""

import contextlib
import select
import socket
import threading
import time
from email.parser import BytesHeaderParser
from types import SimpleNamespace
from urllib.parse import urlsplit

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
UNFRAMED = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
HANG_UP = object()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def sized(length, *headers, status=200):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {length}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def whole(body=b"ok", *headers, status=200):
    return sized(len(body), *headers, status=status) + body


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Server:
    """Answers each request with `script`: bytes to send, functions to call, or `HANG_UP`."""

    def __init__(self, context=None):
        self.context, self.script = context, [whole()]
        self.requests, self.accepted, self.open = [], [], set()
        self.sent = 0
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = f"{'https' if context else 'http'}://{self.address}/v1"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, peer = self.listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.accepted.append(peer)
                threading.Thread(target=self.serve, args=(sock, peer), daemon=True).start()

    def serve(self, sock, peer):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(sock)
            if self.context:
                sock = stack.enter_context(self.context.wrap_socket(sock, server_side=True))
            self.open.add(sock)
            stack.callback(self.open.discard, sock)
            file = stack.enter_context(sock.makefile("rb"))
            while (line := file.readline()).endswith(b"HTTP/1.1\r\n") or b"CONNECT" in line:
                head = b""
                while (field := file.readline()).strip():
                    head += field
                headers = BytesHeaderParser().parsebytes(head)
                method, target, _ = line.decode().split()
                seen = SimpleNamespace(method=method, target=target, headers=headers, peer=peer)
                seen.head = head
                self.before_body()
                seen.body = file.read(int(headers["content-length"] or 0))
                self.requests.append(seen)
                if not self.answer(sock, seen):
                    break

    def before_body(self):
        pass

    def answer(self, sock, seen):
        for step in self.script:
            if step is HANG_UP:
                return False
            if callable(step):
                step()
            else:
                sock.sendall(step)
                self.sent += len(step)
        return True

    def hang_up(self):
        for sock in list(self.open):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.hang_up()


class Proxy(Server):
    """Forwards and tunnels, to loopback only."""

    refusal = None

    def answer(self, sock, seen):
        if self.refusal:
            return sock.sendall(self.refusal)
        url = urlsplit(f"//{seen.target}" if seen.method == "CONNECT" else seen.target)
        with socket.create_connection(("127.0.0.1", url.port)) as upstream:
            if seen.method == "CONNECT":
                sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                line = f"POST {url.path} HTTP/1.1\r\n".encode()
                upstream.sendall(line + seen.head + b"\r\n" + seen.body)
            while True:
                for source in select.select([sock, upstream], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return False
                    (upstream if source is sock else sock).sendall(data)
