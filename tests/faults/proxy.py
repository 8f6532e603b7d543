"""What stands in front of many an MLflow server, with a rule for what it answers itself."""

import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`rule` takes a request, and returns None to pass it on, or a status, a body and headers."""

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Request)
        self.uri, self.upstream = f"http://127.0.0.1:{self.server_port}", server_port
        self.rule, self.passed = lambda request: None, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def count(self, text):
        """How many of the requests that were passed on have `text` in their path."""
        return sum(text in path for path in self.passed)


class _Request(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"] == "chunked":  # how an empty file is sent
            del self.headers["Transfer-Encoding"]
            assert self.rfile.read(5) == b"0\r\n\r\n"
        status, body, headers = self.server.rule(self) or self.pass_on()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def pass_on(self):
        self.server.passed.append(self.path)
        with closing(HTTPConnection("127.0.0.1", self.server.upstream)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            return reply.status, reply.read(), {"Content-Type": reply.getheader("Content-Type", "")}

    def log_message(self, *details):
        pass
