"""optuna-dashboard's pages, unchanged, over our views and with our panel."""

import json
import re
import shlex
import threading
import time
from collections.abc import Iterable
from importlib.resources import files
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.storages import BaseStorage

from search.render.dashboard_panel import panel
from search.render.dashboard_storage import ShownStudies
from search.render.dashboard_views import importances
from storage.creation import STAGE_SEPARATOR
from storage.mirror import Mirror

FRESH_SECONDS = 2.0
SCRIPT = "/static/fscil-search.js"
# What comes before a study's id in an address, the id, and the rest.
STUDY = re.compile(r"(/api/studies/|/csv/|/panel/dashboard/studies/)(\d{1,18})((?:/[\w-]+)*)")


class Site:
    def __init__(self, mirror: Mirror, storage: BaseStorage) -> None:
        self.mirror, self.storage, self.lock = mirror, storage, threading.Lock()
        self._read()

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        def send(kind: str, text: str) -> list[bytes]:
            respond("200 OK", [("Content-Type", f"{kind}; charset=utf-8")])
            return [text.encode()]

        path = environ["PATH_INFO"].rstrip("/")
        if path == SCRIPT:
            return send("text/javascript", files(__package__).joinpath("dashboard.js").read_text())
        if path.startswith("/dashboard"):
            return _with_script(self.app, environ, respond)
        if not path.startswith(("/api/", "/csv/", "/panel/")):
            return self.app(environ, respond)

        studies, app = self._current()
        shown, rest = None, ""
        if found := STUDY.fullmatch(path):
            study_id, rest = studies.moved.get(int(found[2]), int(found[2])), found[3]
            shown, environ["PATH_INFO"] = studies.shown.get(study_id), f"{found[1]}{study_id}{rest}"
        if path.startswith("/panel/"):
            return send("text/html", panel(studies, shown, rest))
        if shown and shown.row and rest == "/param_importances":
            shares = importances(studies.get_all_trials(shown.id))
            return send("application/json", json.dumps({"param_importances": [shares]}))
        return app(environ, respond)

    def remedy(self, method: str, path: str) -> str:
        """Say how to make a change that the dashboard refuses."""
        found, studies = STUDY.fullmatch(path.rstrip("/")), self._current()[0]
        if found and (shown := studies.shown.get(int(found[2]))) and shown.row:
            if found[3] == "/rename":
                return (
                    "A study cannot be renamed. Repeat its command with another --name: finished "
                    "trials are reused."
                )
            if method == "DELETE" and not found[3]:
                root = shown.row.name.partition(STAGE_SEPARATOR)[0]
                command = shlex.join(
                    ["search", "delete", *(["--"] if root.startswith("-") else []), root]
                )
                what = "it" if shown.name == root else "the whole search that this is part of"
                return f"To delete {what}, run this with the same --storage:\n{command}"
        return "Studies are made and changed by commands. To list them, run:\nsearch --help"

    def _current(self) -> tuple[ShownStudies, WSGIApplication]:
        with self.lock:
            if time.monotonic() > self.read_at + FRESH_SECONDS:
                self._read()
            return self.studies, self.app

    def _read(self) -> None:
        # A new app too, since one never forgets a parameter or a finished trial that it has seen.
        self.studies = ShownStudies(self.mirror, self.storage)
        self.app: WSGIApplication = optuna_dashboard.wsgi(self.studies)
        self.read_at = time.monotonic()


def _with_script(
    app: WSGIApplication, environ: WSGIEnvironment, respond: StartResponse
) -> list[bytes]:
    def without_length(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
        stale = ("content-length", "etag", "last-modified", "accept-ranges")
        return respond(status, [pair for pair in headers if pair[0].lower() not in stale], *error)

    # Always the whole page: a browser may have kept one without the script.
    whole = {k: v for k, v in environ.items() if not k.startswith(("HTTP_IF_", "HTTP_RANGE"))}
    body = app(whole, without_length)
    try:
        page = b"".join(body)
    finally:
        getattr(body, "close", lambda: None)()
    return [page.replace(b"</head>", f'<script src="{SCRIPT}"></script></head>'.encode())]
