"""A hub on the loopback interface, for the real huggingface_hub client.

`with Hub() as hub:` serves what `hub.publish` was given to commands run with `env=hub.env`.
To add routes, subclass `Handler` and name it in a subclass of `Hub`.
"""

import json
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support import caches

_NAME = r"(?P<name>[^/]+(?:/[^/]+)?)"


@dataclass
class Repo:
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)


@dataclass
class Fault:
    """`kind` is an HTTP status, or one of: gated, drop, corrupt, stall, silent."""

    kind: object
    request: str
    times: float
    headers: dict


class Handler(BaseHTTPRequestHandler):
    """`routes` pair a pattern over "METHOD /path" with the method that its groups are passed to."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    routes = (
        (rf"GET /api/models/{_NAME}/tree/(?P<revision>[^/]+)", "tree"),
        (rf"GET /api/models/{_NAME}(?:/revision/(?P<revision>[^/]+))?", "info"),
        (rf"(?:GET|HEAD) /{_NAME}/resolve/(?P<revision>[^/]+)/(?P<file>.+)", "file"),
    )

    def dispatch(self):
        self.hub = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {urlsplit(self.path).path}"
        fault = self.hub.note(request)
        self.fault = fault and fault.kind
        if self.fault == "silent":
            self.hub.closing.wait()
        elif self.fault == "gated":
            self.refuse(403, "GatedRepo")
        elif isinstance(self.fault, int):
            self.send(self.fault, b"trouble", fault.headers)
        else:
            for pattern, method in self.routes:
                if found := re.fullmatch(pattern, request):
                    groups = {key: unquote(v) for key, v in found.groupdict().items() if v}
                    getattr(self, method)(**groups)
                    return
            self.refuse(404, "NoSuchRoute")

    do_GET = do_HEAD = do_POST = do_PUT = dispatch

    def commit(self, name, revision):
        """The commit that `revision` means, or None once the request is refused."""
        if name not in self.hub.repos:
            return self.refuse(401, "RepoNotFound")
        repo = self.hub.repos[name]
        known = (commit for commit in repo.commits if commit.startswith(revision))
        return repo.refs.get(revision) or next(known, None) or self.refuse(404, "RevisionNotFound")

    def info(self, name, revision="main"):
        if commit := self.commit(name, revision):
            self.send_json({"id": name, "sha": commit})

    def tree(self, name, revision):
        if commit := self.commit(name, revision):
            files = self.hub.repos[name].commits[commit]
            self.send_json([self.entry(file, content) for file, content in files.items()])

    def entry(self, file, content):
        entry = {"type": "file", "path": file, "size": len(content), "oid": caches.git_id(content)}
        if file.endswith(caches.LFS_SUFFIXES):
            oid = caches.etag(file, content)
            entry["oid"] = caches.git_id(oid.encode())
            entry["size"] = self.hub.claimed_size or len(content)
            entry["lfs"] = {"oid": oid, "size": entry["size"], "pointerSize": 130}
        return entry

    def file(self, name, revision, file):
        if not (commit := self.commit(name, revision)):
            return
        content = (self.hub.repos[name].commits[commit] | self.hub.stale).get(file)
        if content is None:
            self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            return
        headers = {"X-Repo-Commit": commit, "ETag": f'"{caches.etag(file, content)}"'}
        if self.fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if wanted and self.fault != "drop from the start":
            start, size = int(wanted[1]), len(content)
            self.hub.ranges.append(start)
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
            self.send(206, content[start:], headers)
        else:
            self.send(200, content, headers)

    def refuse(self, status, code):
        self.send(status, b"", {"X-Error-Code": code})

    def send_json(self, value, status=200):
        self.send(status, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, content, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.close_connection = self.fault in ("drop", "drop from the start", "stall")
        self.wfile.write(content[: len(content) // 2] if self.close_connection else content)
        if self.fault == "stall":
            self.hub.stalled.set()
            self.hub.closing.wait()

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    handler = Handler
    request_queue_size = 64
    claimed_size = None
    """What the listing says that each weight file takes, in place of the truth."""

    def __init__(self):
        self.stale = {}  # These are served in place of the files that the listing describes.
        super().__init__(("127.0.0.1", 0), self.handler)
        self.repos, self.faults, self.requests, self.ranges = {}, [], [], []
        self.stalled, self.closing = threading.Event(), threading.Event()
        self._lock = threading.Lock()

    @property
    def env(self):
        url = f"http://127.0.0.1:{self.server_port}"
        return {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": None, "no_proxy": "127.0.0.1"}

    def publish(self, name, files, refs=("main",), commit=None):
        """A commit of `files`, from name to bytes. Returns its hash."""
        repo, commit = self.repos.setdefault(name, Repo()), commit or caches.commit_of(files)
        repo.commits[commit] = dict(files)
        repo.refs |= dict.fromkeys(refs, commit)
        return commit

    def fail(self, kind, request="", times=float("inf"), headers=None):
        """Misbehave when the pattern `request` is found in "METHOD /path"."""
        self.faults.append(Fault(kind, request, times, headers or {}))

    def note(self, request):
        with self._lock:
            self.requests.append(request)
            for fault in self.faults:
                if fault.times and re.search(fault.request, request):
                    fault.times -= 1
                    return fault
        return None

    def downloads(self):
        """The files asked for since the last call, sorted."""
        found = (re.fullmatch("GET .*/resolve/[^/]+/(.*)", request) for request in self.requests)
        files = sorted(unquote(match[1]) for match in found if match)
        self.requests.clear()
        return files

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # tests kill clients
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
