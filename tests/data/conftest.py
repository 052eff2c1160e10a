import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def web():
    """A web server on loopback. It serves `files`, and under /private/ only to ann:hunter2."""
    files, requests = {}, []
    password = "Basic " + base64.b64encode(b"ann:hunter2").decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].lstrip("/")
            requests.append(path)
            if path.startswith("private/") and self.headers["Authorization"] != password:
                return self.send_error(401)
            if path not in files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[path])))
            self.end_headers()
            return self.wfile.write(files[path])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield SimpleNamespace(host=f"127.0.0.1:{server.server_port}", files=files, requests=requests)
        server.shutdown()
        thread.join()
