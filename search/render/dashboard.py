"""optuna-dashboard behind a guard. Alone, it lets any visitor delete a study or forge a value."""

import base64
import hmac
import ipaddress
import json
import logging
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import optuna
from waitress.server import create_server

from search.render.dashboard_site import Site
from spaces.errors import InputError
from storage.database import Database
from storage.mirror import Mirror


@dataclass(frozen=True)
class Guard:
    site: Site
    password: str | None

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        def refuse(status: str, reason: str, *headers: tuple[str, str]) -> list[bytes]:
            respond(status, [("Content-Type", "application/json"), *headers])
            return [json.dumps({"reason": reason}).encode()]  # the form that the pages display

        if self.password and not _has_password(environ, self.password):
            challenge = ("WWW-Authenticate", 'Basic realm="fscil-search", charset="UTF-8"')
            return refuse("401 Unauthorized", "Give any user name and the password.", challenge)
        # Another site can point its own name at 127.0.0.1 to read this one.
        if not self.password and not _is_local_name(environ.get("HTTP_HOST", "")):
            return refuse("403 Forbidden", "Use localhost, or set SEARCH_DASHBOARD_PASSWORD.")
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            remedy = self.site.remedy(environ["REQUEST_METHOD"], environ["PATH_INFO"])
            reason = f"This dashboard is read-only. {remedy}"
            return refuse("405 Method Not Allowed", reason, ("Allow", "GET, HEAD"))
        return self.site(environ, respond)


def serve(
    db: Database, host: str, port: int, password: str | None, announce: Callable[[str], None]
) -> None:
    with _listen(host, port, password) as listener:
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each view
        if not (db.is_read_only and db.has_tables()):
            db.set_up()
        mirror = Mirror(db)
        if not db.is_read_only:
            mirror.publish_pending()
        with mirror.optuna_storage() as storage:
            app = Guard(Site(mirror, storage), password)
            announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
            create_server(app, sockets=[listener], threads=8).run()


def _listen(host: str, port: int, password: str | None) -> socket.socket:
    if not password and not _is_loopback(host):
        raise InputError(
            f"Other machines could reach a dashboard on {host!r}. "
            "Set SEARCH_DASHBOARD_PASSWORD, or leave out --host."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None


def _has_password(environ: WSGIEnvironment, password: str) -> bool:
    try:
        credentials = base64.b64decode(environ.get("HTTP_AUTHORIZATION", "").partition(" ")[2])
    except ValueError:
        return False
    return hmac.compare_digest(credentials.partition(b":")[2], password.encode())


def _is_local_name(host_header: str) -> bool:
    try:
        return _is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
