"""A model hub on loopback that can misbehave."""

import hashlib
import threading
from contextlib import contextmanager
from urllib.parse import unquote

from support.servers import answering


class Hub:
    def __init__(self, files):
        self.files = files
        self.served = {}  # what is really sent, where that differs from what is listed
        self.requests = []  # path, Range and Authorization
        self.cut_after = self.stall_after = self.token = self.redirect_to = None
        self.failures = []  # for the next requests: a status and a Retry-After, or None to hang up
        self.takes_ranges = self.has_listing = True
        self.stalled, self.released = threading.Event(), threading.Event()

    @contextmanager
    def running(self):
        with answering(self._answer) as self.url:
            try:
                yield self
            finally:
                self.released.set()

    @property
    def downloads(self):
        return [(path.rpartition("/")[2], start) for path, start, _ in self.requests if "/resolve/" in path]

    def _answer(self, handler, _):
        path, authorization = unquote(handler.path), handler.headers["Authorization"]
        start = int(handler.headers.get("Range", "bytes=0-")[6:-1])
        self.requests.append((path, start, authorization))
        if self.failures:
            if failure := self.failures.pop(0):
                handler.send_response(failure[0])
                handler.send_header("Retry-After", failure[1])
                handler.end_headers()
            return None
        if self.token and authorization != f"Bearer {self.token}":
            return 401, ""
        if path.startswith("/api/"):
            return (200, [self._entry(*file) for file in self.files.items()]) if self.has_listing else (404, "")
        if self.redirect_to:
            handler.send_response(302)
            handler.send_header("Location", self.redirect_to + handler.path)
            handler.end_headers()
            return None
        content = (self.files | self.served).get(path.rpartition("/")[2])
        return (404, "") if content is None else self._send(handler, content, start if self.takes_ranges else 0)

    def _send(self, handler, content, start):
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", str(len(content) - start))
        handler.end_headers()
        limit = self.stall_after or self.cut_after
        handler.wfile.write(content[start:][:limit])
        if self.stall_after:
            self.stalled.set()
            self.released.wait(60)

    @staticmethod
    def _entry(name, content):
        entry = {"type": "file", "path": name, "size": len(content)}
        entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        return entry | ({"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if len(content) > 9999 else {})
