"""A model hub on loopback that can misbehave."""

import hashlib
import threading
from contextlib import contextmanager
from urllib.parse import unquote

from club.weights.files import MODULE_FOLDER

from support.servers import answering

COMMIT = "c0ffee00" * 5


class Hub:
    def __init__(self, files):
        self.files = files
        self.commit = COMMIT
        self.earlier = {}  # the files of each commit before the latest
        self.served = {}  # what is really sent, where that differs from what is listed
        self.requests = []  # path, Range and Authorization
        self.cut_after = self.stall_after = self.token = self.redirect_to = None
        self.failures = []  # for the next requests: a status and a Retry-After, or None to hang up
        self.listed_sizes = {}  # where they differ from the content's
        self.sent_bytes = 0
        self.is_gated = False
        self.takes_ranges = self.has_listing = self.names_commits = True
        self.stalled, self.released = threading.Event(), threading.Event()

    @contextmanager
    def running(self, address="127.0.0.1"):
        with answering(self._answer, address=address) as self.url:
            try:
                yield self
            finally:
                self.released.set()

    def push(self, files):
        self.earlier[self.commit] = self.files
        self.commit = hashlib.sha1(self.commit.encode()).hexdigest()
        self.files = files

    @property
    def downloads(self):
        return [(path.rpartition("/")[2], start) for path, start, _ in self.requests if "/resolve/" in path]

    def _answer(self, handler, _):
        path, authorization = unquote(handler.path), handler.headers["Authorization"]
        first, _, last = handler.headers.get("Range", "bytes=0-")[6:].partition("-")
        start = int(first)
        self.requests.append((path, start, authorization))
        if self.failures:
            if failure := self.failures.pop(0):
                handler.send_response(failure[0])
                handler.send_header("Retry-After", failure[1])
                handler.end_headers()
            return None
        if self.token and authorization != f"Bearer {self.token}":
            return 401, ""
        if "/revision/" in path:
            return (200, {"sha": self.commit}) if self.names_commits else (404, "")
        commit = next((commit for commit in self.earlier if commit in path), self.commit)
        files = self.earlier.get(commit, self.files)
        if self.is_gated and not path.startswith("/api/"):
            return 401, ""
        if path.startswith("/api/"):
            listed = [file for file in files.items() if "recursive" in path or not MODULE_FOLDER.match(file[0])]
            return (200, [self._entry(*file) for file in listed]) if self.has_listing else (404, "")
        if self.redirect_to:
            handler.send_response(302)
            handler.send_header("Location", self.redirect_to + handler.path)
            handler.end_headers()
            return None
        files = files | self.served
        content = files.get(path.partition(f"/{commit}/")[2], files.get(path.rpartition("/")[2]))
        if content is None:
            return 404, ""
        if not self.takes_ranges:
            return self._send(handler, content, 0)
        return self._send(handler, content[: int(last) + 1] if last else content, start)

    def _send(self, handler, content, start):
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", str(len(content) - start))
        if start:
            handler.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/*")
        handler.end_headers()
        self.sent_bytes += len(content) - start
        limit = self.stall_after or self.cut_after
        handler.wfile.write(content[start:][:limit])
        if self.stall_after:
            self.stalled.set()
            self.released.wait(60)

    def _entry(self, name, content):
        entry = {"type": "file", "path": name, "size": self.listed_sizes.get(name, len(content))}
        entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        return entry | ({"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if len(content) > 9999 else {})
