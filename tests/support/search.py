"""The loopback hub with a search. A model has as many downloads as `popularity` gives it."""

import json
from urllib.parse import parse_qs, urlsplit

from support import hub


class Handler(hub.Handler):
    routes = (("GET /api/models", "search"), *hub.Handler.routes)

    def search(self):
        query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        words = query.get("search", "").lower().split()
        models = [self.summary(n) for n in self.hub.repos if all(w in n.lower() for w in words)]
        models = [m for m in models if "filter" not in query or query["filter"] in m["tags"]]
        if query.get("sort") == "downloads":
            models.sort(key=lambda model: -model["downloads"])
        self.send_json(models[: int(query["limit"])])

    def summary(self, name):
        repo = self.hub.repos[name]
        summary = {
            "id": name,
            "downloads": self.hub.popularity.get(name, 0),
            "tags": ["mlx"] if name.startswith("mlx-community/") else [],
            "gated": name in self.hub.gated and "manual",
        }
        if summary["gated"]:
            config = json.loads(repo.commits[repo.refs["main"]]["config.json"])
            summary["config"] = {key: config[key] for key in ("model_type", "architectures")}
        return summary


class SearchableHub(hub.Hub):
    handler = Handler

    def __init__(self):
        super().__init__()
        self.popularity, self.gated = {}, set()
