"""Start Open WebUI with its admin made, and keep a copy of its data in S3 for later hosts.

The copy is a stored format, under chats/NAME/ in the bucket. Unpacked together, the two archives
are a data folder that any Open WebUI of the same version opens.

database.zip  webui.db, which has the chats, users and settings; and infer-cli.json
files.zip     uploaded files and their search index
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import threading
import time
import zipfile
from contextlib import closing
from http.client import HTTPException
from pathlib import Path

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.naming import TUNNEL_URL, WEBUI_EMAIL, WEBUI_URL
from infer_cli.runtime.agent.host import Host, api_key, output, start, write

FORMAT = 1
DATA = Path("/var/lib/infer/webui")
DATABASE, ABOUT = "webui.db", "infer-cli.json"
SAVE_SECONDS = 10
_SQLITE_SUFFIXES = (".db", ".sqlite3")
_FAILURES = (StepError, OSError, sqlite3.Error, subprocess.SubprocessError)
UNIT = "infer-webui.service"
RESTORED = DATA.with_suffix(".restored")


def _deployment(host: Host) -> str:
    """Identify this deployment. An earlier one with the same name had another password."""
    return hashlib.sha256(host.config["webui_secret"].encode()).hexdigest()[:16]


def _address(host: Host, archive: str) -> str:
    return f"s3://{host.config['bucket']}/{host.names.chats}{archive}"


def set_engine_key(database: Path, key: str) -> None:
    """Put the engine's key in the database. Open WebUI reads its environment only once."""
    with closing(sqlite3.connect(database, timeout=30)) as db, db:
        db.execute("PRAGMA secure_delete = ON")
        stored = dict(db.execute("SELECT key, value FROM config WHERE key LIKE 'openai.api_%'"))
        urls, keys = (
            json.loads(stored.get(f"openai.api_{k}", "[]")) for k in ("base_urls", "keys")
        )
        keys = [key if urls[at : at + 1] == [TUNNEL_URL] else old for at, old in enumerate(keys)]
        db.execute("UPDATE config SET value = ? WHERE key = 'openai.api_keys'", [json.dumps(keys)])


def take_login(database: Path, fresh: Path) -> None:
    """Give an earlier deployment's admin the login that Open WebUI has just made in `fresh`."""
    with closing(sqlite3.connect(fresh)) as db:
        email, password = db.execute("SELECT email, password FROM auth").fetchone()
    with closing(sqlite3.connect(database)) as db, db:
        admins = "SELECT id FROM user WHERE role = 'admin' OR email = ?1"
        (admin,) = db.execute(f"{admins} ORDER BY email = ?1 DESC, created_at", [email]).fetchone()
        db.execute("UPDATE user SET email = ? WHERE id = ?", [email, admin])
        db.execute("UPDATE auth SET email = ?, password = ? WHERE id = ?", [email, password, admin])
        # Second factors were encrypted with the old secret, and would keep it from starting.
        db.execute("UPDATE auth SET mfa = NULL")


def _stored(host: Host) -> list[str]:
    """List the archives in S3. The cdk command makes no bucket, so the first host may have to."""
    bucket, region, prefix = host.config["bucket"], host.config["region"], host.names.chats
    listing = "s3api list-objects-v2 --no-paginate"
    if not (found := host.aws(listing, {"Bucket": bucket, "Prefix": prefix}, "NoSuchBucket")):
        where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        request = {"Bucket": bucket, **(where if region != "us-east-1" else {})}
        host.aws("s3api create-bucket", request, "BucketAlreadyOwnedByYou")
    names = [item["Key"].removeprefix(prefix) for item in found.get("Contents", ())]
    return [name for name in names if name in ("database.zip", "files.zip")]


def _fetch_copy(host: Host, folder: Path) -> bool | None:
    """Unpack the copy. Return whether this deployment made it, or None if there is none.

    A copy that cannot be read fails the boot, because an empty Open WebUI would replace it.
    """
    if "database.zip" not in (archives := _stored(host)):
        return None
    for name in archives:
        host.copy(_address(host, name), archive := folder.with_name(name))
        try:
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(folder)
        except zipfile.BadZipFile as error:
            raise StepError(f"{_address(host, name)} is damaged: {error}") from None
        archive.unlink()
    about = json.loads((folder / ABOUT).read_text())
    if about["version"] > FORMAT:
        raise StepError("The saved chats are from a newer infer-cli")
    (folder / ABOUT).unlink()
    return bool(about["deployment"] == _deployment(host))


def _files() -> dict[str, list[Path]]:
    """List each archive's files. The database is saved last, since it refers to the others."""
    others = (path for name in ("uploads", "vector_db") for path in (DATA / name).rglob("*"))
    parts_of_databases = tuple(
        suffix + part for suffix in _SQLITE_SUFFIXES for part in ("-wal", "-shm", "-journal")
    )
    whole = [
        path
        for path in others
        if path.is_file() and not (path.is_symlink() or path.name.endswith(parts_of_databases))
    ]
    return {"files.zip": sorted(whole), "database.zip": [DATA / DATABASE]}


def _state(files: list[Path]) -> list[tuple[str, int, int]]:
    """List sizes and times, with those of SQLite's log: a database may not change for hours."""
    paths = (each for path in files for each in (path, path.with_name(f"{path.name}-wal")))
    stats = ((str(path), path.stat()) for path in paths if path.exists())
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats if stat.st_size]


def _pack(host: Host, files: list[Path], archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for path in files:
            name = path.relative_to(DATA)
            if path.suffix in _SQLITE_SUFFIXES and name.parts[0] != "uploads":
                # A plain copy of a database in use would lack its log, or be torn.
                (snapshot := archive.with_name("snapshot")).unlink(missing_ok=True)
                live = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)
                with closing(live), closing(sqlite3.connect(snapshot)) as copy:
                    live.backup(copy)
                path = snapshot
            if str(name) == DATABASE:
                set_engine_key(path, "")
                about = {"version": FORMAT, "deployment": _deployment(host)}
                packed.writestr(ABOUT, json.dumps(about))
            packed.write(path, name)


class Saver:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._saved: dict[str, object] = {}

    def save(self) -> None:
        """Upload what has changed."""
        for name, files in _files().items():
            if (state := _state(files)) != self._saved.get(name):
                with tempfile.TemporaryDirectory(dir=DATA.parent) as folder:  # /tmp is in memory
                    _pack(self._host, files, archive := Path(folder, name))
                    self._host.copy(archive, _address(self._host, name))
                self._saved[name] = state


def keep_saving(host: Host) -> None:
    """Save every few seconds, and once more when the host shuts down."""
    saver, ending, failing = Saver(host), threading.Event(), False
    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    while True:
        is_last, began = ending.is_set(), time.monotonic()
        try:
            saver.save()
            failing = False
        except _FAILURES as error:
            if not failing:
                host.report("chats", "done", lines=[f"Warning: the chats were not saved. {error}"])
            failing = True
        if is_last:
            return
        ending.wait(max(SAVE_SECONDS, time.monotonic() - began))


def _serve(host: Host) -> None:
    password = host.secret("webui_secret")
    hidden = {
        "WEBUI_ADMIN_EMAIL": WEBUI_EMAIL,
        "WEBUI_ADMIN_PASSWORD": password,
        "WEBUI_SECRET_KEY": hashlib.sha256(password.encode()).hexdigest(),
        "OPENAI_API_KEY": api_key(),
    }
    write("webui.env", "".join(f"{name}={value}\n" for name, value in hidden.items()))
    settings = {}

    def answers() -> bool:
        with (
            contextlib.suppress(OSError, HTTPException),
            probe.call(f"{WEBUI_URL}/api/config", "", None, 9) as reply,
        ):
            settings.update(json.load(reply))
        return bool(settings)

    start(UNIT, answers, "Open WebUI stopped while starting")
    # If it cannot make the admin it starts all the same, and its first visitor becomes one.
    if settings.get("onboarding"):
        output("systemctl", "stop", UNIT)
        raise StepError("Open WebUI did not make its admin")


def _restore(host: Host) -> None:
    shutil.rmtree(copy := DATA.with_suffix(".copy"), ignore_errors=True)
    if (is_ours := _fetch_copy(host, copy)) is None:
        return
    if not is_ours:
        # Only Open WebUI can hash this deployment's password, and only in an empty folder.
        shutil.rmtree(DATA, ignore_errors=True)
        _serve(host)
        output("systemctl", "stop", UNIT)
        take_login(copy / DATABASE, DATA / DATABASE)
    shutil.rmtree(DATA, ignore_errors=True)
    copy.rename(DATA)
    print("Restored the saved chats.")


def run(host: Host) -> None:
    if not RESTORED.exists():  # after a reboot, the disk has the newer chats
        _restore(host)
        RESTORED.touch()
    if (database := DATA / DATABASE).exists():
        set_engine_key(database, api_key())
    _serve(host)
    Saver(host).save()  # a host that cannot save chats must not take any
    output("systemctl", "start", "infer-chats.service")
