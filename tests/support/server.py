"""A `Provider`, or any function like its `answer`, on a real loopback socket."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """Yields the URL. `answer(path, body, headers)` gives a `Raw`, whose body may be an iterator.

    A `Raw` with `then` has its connection dropped before the body's end.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            raw = answer(self.path, body, self.headers)
            self.send_response(raw.status)
            for name, value in {**raw.headers, "transfer-encoding": "chunked"}.items():
                self.send_header(name, value)
            self.end_headers()
            body = json.dumps(raw.body) if isinstance(raw.body, dict | list) else raw.body
            body = body.encode() if isinstance(body, str) else body
            for chunk in filter(None, [body] if isinstance(body, bytes) else body):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if raw.then:
                self.close_connection = True
            else:
                self.wfile.write(b"0\r\n\r\n")

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256
        block_on_close = False

    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
