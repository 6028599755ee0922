"""A stand-in for Healthchecks, on loopback.

    monitor.py RECORD [ANSWER]

It prints its port, and appends each request to the file RECORD as a line of JSON with method,
path, query, authorization and body. It answers with status 200, unless the file ANSWER exists
and holds another status or the word `hang`. That file is read anew for each request.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def answer():
    try:
        return Path(sys.argv[2]).read_text().strip() or "200"
    except IndexError, FileNotFoundError:
        return "200"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, _, query = self.path.partition("?")
        request = {
            "method": self.command,
            "path": path,
            "query": query,
            "authorization": self.headers["Authorization"],
            "body": self.rfile.read(int(self.headers["Content-Length"] or 0)).decode(errors="replace"),
        }
        status = answer()  # before the record, which a test may take as its cue to change the file
        with open(sys.argv[1], "ab", buffering=0) as record:
            record.write(json.dumps(request).encode() + b"\n")
        if status == "hang":
            threading.Event().wait()
        self.send_response(int(status))
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
