"""optuna-dashboard's pages, over our views and with our panel."""

import json
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterable
from importlib.resources import files
from posixpath import basename
from typing import Any
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.storages import BaseStorage

from search.render.dashboard_detail import amended
from search.render.dashboard_evidence import Evidence
from search.render.dashboard_panel import panel_of_list, panel_of_study
from search.render.dashboard_storage import ShownStudies
from storage.creation import STAGE_SEPARATOR
from storage.mirror import Mirror

FRESH_SECONDS = 2.0
ASSETS = {
    "/fscil-search/dashboard.js": "text/javascript",
    "/fscil-search/dashboard.css": "text/css",
}
HEAD = '<script src="{}"></script><link rel="stylesheet" href="{}"></head>'.format(*ASSETS)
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
        if path in ASSETS:
            return send(ASSETS[path], files(__package__).joinpath(basename(path)).read_text())
        if path.startswith("/dashboard"):
            return _rewritten(
                self.app, environ, respond, lambda page: page.replace("</head>", HEAD)
            )
        if not path.startswith(("/api/", "/csv/", "/panel/")):
            return self.app(environ, respond)

        studies, app = self._current()
        found = STUDY.fullmatch(path)
        shown, rest = (studies.shown.get(int(found[2])), found[3]) if found else (None, "")
        if path.startswith("/panel/") and found:
            return send("text/html", panel_of_study(studies, shown, rest))
        if path.startswith("/panel/"):
            ids = parse_qs(environ.get("QUERY_STRING", "")).get("ids", [""])[0].split(",")
            compared = [study for study in studies.shown.values() if str(study.id) in ids]
            return send("text/html", panel_of_list(studies, compared))
        if shown and shown.row and rest == "/param_importances":
            shares = Evidence.of(studies.get_all_trials(shown.id)).importances()
            listed = [{"name": name, "importance": share} for name, share in shares.items()]
            return send("application/json", json.dumps({"param_importances": [listed]}))
        if shown and shown.row and path == f"/api/studies/{shown.id}":

            def amend(text: str) -> str:
                return json.dumps(amended(json.loads(text), studies, shown))

            return _rewritten(app, environ, respond, amend)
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


def _rewritten(
    app: WSGIApplication,
    environ: WSGIEnvironment,
    respond: StartResponse,
    change: Callable[[str], str],
) -> list[bytes]:
    """Return the app's answer with a change to its text, unless it is a refusal."""
    statuses = []

    def without_length(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
        statuses.append(status)
        stale = ("content-length", "etag", "last-modified", "accept-ranges")
        return respond(status, [pair for pair in headers if pair[0].lower() not in stale], *error)

    # Always the whole text: a browser may have kept one without the change.
    whole = {k: v for k, v in environ.items() if not k.startswith(("HTTP_IF_", "HTTP_RANGE"))}
    body = app(whole, without_length)
    try:
        text = b"".join(body).decode()
    finally:
        getattr(body, "close", lambda: None)()
    return [(change(text) if text and statuses == ["200 OK"] else text).encode()]
