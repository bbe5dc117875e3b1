"""A throwaway Postgres server on loopback."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support import require_program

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

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "search", name)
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
