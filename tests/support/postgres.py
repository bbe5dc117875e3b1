"""A throwaway Postgres server on loopback, and what may stand between it and its clients."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tests.support import require_program, wait_until

PASSWORD = "s3cret{b}@/:%"  # characters that break naive URL handling


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder, durable):
        self.fsync = "on" if durable else "off"
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = require_program("initdb", *debian).resolve().parent
        self.folder, self.port = folder, free_port()
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # it refuses root
        if self.user:
            os.chown(folder, self.user, -1)
        (folder / "password").write_text(PASSWORD)
        login = ["-U", "search", "-A", "scram-sha-256", "--pwfile=password"]
        self.run("initdb", "-D", "data", *login, "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.fsync}"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-D", "data", "-m", "fast")

    def new_database(self, encoding="UTF8"):
        name = f"test_{uuid.uuid4().hex}"
        login = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "search"]
        self.run("createdb", *login, "-E", encoding, "-T", "template0", name)
        return f"postgresql://search:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            user=self.user,
            env=os.environ | {"PGPASSWORD": PASSWORD},
            stdout=subprocess.DEVNULL,
            check=True,
        )


@contextmanager
def throwaway_postgres(durable=False):
    # Deleting some fifty databases from a disk takes longer than the tests that use them.
    has_room = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**31
    in_memory = "/dev/shm" if has_room and not durable else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        server = Server(Path(folder), durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def pgbouncer(server, url):
    """Give the database's address at a PgBouncer in transaction mode, with one connection to it."""
    program, port = require_program("pgbouncer", "/usr/sbin"), free_port()
    (server.folder / "users").write_text(f'"search" "{PASSWORD}"\n')
    (server.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [program, "--quiet", "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=server.folder, user=server.user) as process:
        try:
            wait_until(is_listening)
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()


class SlowLink:
    """A relay to the server, with a speed in bytes a second. It can drop large messages."""

    def __init__(self, server, url):
        self.target, self.speed, self.largest = ("127.0.0.1", server.port), None, None
        self.listener, self.sockets = socket.create_server(("127.0.0.1", 0)), ExitStack()
        self.url = url.replace(f":{server.port}/", f":{self.listener.getsockname()[1]}/")
        self.thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        with self.listener, self.sockets:
            self.listener.shutdown(socket.SHUT_RDWR)
            self.thread.join()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self.listener.accept()[0], socket.create_connection(self.target)]
                for end in map(self.sockets.enter_context, ends):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._pass, args=way, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(2**16)) and len(data) <= (self.largest or len(data)):
                time.sleep(len(data) / self.speed if self.speed else 0)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
