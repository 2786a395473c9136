"""The loopback hub, taking uploads over git LFS from the holder of `TOKEN`."""

import base64
import hashlib
import json

from support import caches, hub

TOKEN = "hf_onlyForTheLoopbackHub"
_NAME = r"(?P<name>[^/]+/[^/]+)"


class Handler(hub.Handler):
    routes = (
        ("GET /api/whoami-v2", "whoami"),
        ("POST /api/repos/create", "create"),
        ("POST /api/validate-yaml", "validate"),
        (rf"POST /api/models/{_NAME}/branch/(?P<branch>[^/]+)", "branch"),
        (rf"POST /api/models/{_NAME}/preupload/[^/]+", "preupload"),
        (rf"POST /api/models/{_NAME}/commit/(?P<branch>[^/]+)", "add_commit"),
        (rf"POST /{_NAME}\.git/info/lfs/objects/batch", "batch"),
        (r"PUT /lfs/(?P<oid>\w+)", "store"),
        *hub.Handler.routes,
    )

    def info(self, name, revision="main"):
        if commit := self.commit(name, revision):
            self.send_json({"id": name, "sha": commit, "private": name in self.hub.private})

    def whoami(self):
        known = self.headers["Authorization"] == f"Bearer {TOKEN}"
        self.send_json({"name": "me"}, 200 if known else 401)

    def may_write(self):
        """A refusal quotes the header, as a careless proxy might."""
        given = self.headers["Authorization"]
        if given != f"Bearer {TOKEN}":
            self.send_json({"error": f"{given} may not write"}, 403)
        return given == f"Bearer {TOKEN}"

    def create(self):
        if self.may_write():
            asked = json.loads(self.body)
            name = f"{asked['organization']}/{asked['name']}"
            self.hub.publish(name, {".gitattributes": b"*.safetensors filter=lfs\n"})
            if asked.get("visibility") == "private":
                self.hub.private.add(name)
            self.send_json({"url": f"{self.hub.env['HF_ENDPOINT']}/{name}"})

    def validate(self):
        bad = "license: none" in json.loads(self.body)["content"]
        errors = [{"message": f"unknown license ({self.headers['Authorization']})"}] * bad
        self.send_json({"errors": errors}, 400 if bad else 200)

    def branch(self, name, branch):
        if self.may_write():
            self.hub.repos[name].refs[branch] = json.loads(self.body)["startingPoint"]
            self.send_json({})

    def preupload(self, name):
        def mode(path):
            kind = "lfs" if path.endswith(caches.LFS_SUFFIXES) else "regular"
            return {"path": path, "uploadMode": kind, "shouldIgnore": path in self.hub.ignored}

        if self.may_write():
            self.send_json({"files": [mode(f["path"]) for f in json.loads(self.body)["files"]]})

    def batch(self, name):
        def action(wanted):
            upload = {"href": f"{self.hub.env['HF_ENDPOINT']}/lfs/{wanted['oid']}"}
            return wanted | {"actions": {"upload": upload}}

        self.send_json({"objects": list(map(action, json.loads(self.body)["objects"]))})

    def store(self, oid):
        assert hashlib.sha256(self.body).hexdigest() == oid
        self.hub.large[oid] = self.body
        self.send_json({})

    def add_commit(self, name, branch):
        header, *entries = (json.loads(line)["value"] for line in self.body.splitlines())
        repo = self.hub.repos[name]
        assert header["parentCommit"] == repo.refs[branch]
        files = {
            e["path"]: self.hub.large[e["oid"]] if "oid" in e else base64.b64decode(e["content"])
            for e in entries
        }
        commit = self.hub.publish(name, self.hub.files(name, branch) | files, [branch])
        self.hub.log.append((header["summary"], sorted(files)))
        url = f"{self.hub.env['HF_ENDPOINT']}/{name}/commit/{commit}"
        self.send_json({"commitOid": commit, "commitUrl": url})


class UploadHub(hub.Hub):
    """`log` has each commit's message and files. Files in `ignored` are dropped from commits."""

    handler = Handler

    def __init__(self):
        super().__init__()
        self.private, self.ignored, self.large, self.log = set(), set(), {}, []

    def files(self, name, branch="main"):
        return self.repos[name].commits[self.repos[name].refs[branch]]

    def writes(self):
        return [request for request in self.requests if request.startswith(("POST", "PUT"))]
