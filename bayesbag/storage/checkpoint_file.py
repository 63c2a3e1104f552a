"""Keep finished blocks in a SQLite file, whose commits survive a kill at any moment."""

import io
import json
import os
import sqlite3
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from bayesbag.common import validate
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.protocol import Identity
from bayesbag.running.model_check import SavedIdentity, find_changed_part
from bayesbag.storage.consistency import check_entries
from bayesbag.storage.integrity import check_checksum, compute_checksum, describe_error
from bayesbag.storage.migrations import format_version, migrated_entries
from bayesbag.storage.schema import entries_of, fits_of

_APPLICATION_ID = 0x42424147  # "BBAG"
_TABLES = {
    "blocks": "CREATE TABLE blocks (name TEXT PRIMARY KEY, fits BLOB)",
    "run": "CREATE TABLE run (model TEXT, bags TEXT, seed INTEGER)",
    "parts": "CREATE TABLE parts (doubtful INTEGER, name TEXT, digest TEXT)",
}
"""All that a file's schema may hold. SQLite would execute a view or a trigger."""
_SURE, _DOUBTFUL, _PROBE = range(3)
"""The kinds of row in ``parts``. A probe has its values as JSON instead of a digest."""
_LOCK_REMEDY = (
    "Put the checkpoint in a writable directory on a file system that has file locks, such as a "
    "local disk. To keep finished bags, copy the checkpoint there."
)

_Parts = dict[tuple[int, str], str]


class CheckpointFile:
    """The fits of one run, by block.

    The table ``run`` has the fingerprints and the seed, and ``parts`` the model's identity. The
    table ``blocks`` has an npz archive of each block's entries. SQLite's ``user_version`` is the
    format that the file began in; a block in a later one says so itself.
    """

    def __init__(self, path: validate.FilePath) -> None:
        self.path = validate.output_path(path).resolve()
        self._lost = False
        self._look()

    def _look(self) -> None:
        self._run: tuple[str, str, int] | None = None
        self._parts: _Parts = {}
        self._identity = SavedIdentity()
        self._version, self._held = format_version(), set()
        if not self.path.exists() or not self.path.stat().st_size:
            return
        with self._transaction() as database:
            [(application,)] = database.execute("PRAGMA application_id")
            # A kill in the first commit leaves a file that SQLite has just rolled back to empty.
            if not self.path.stat().st_size:
                return
            if application != _APPLICATION_ID:
                raise self._refusal("is not a bayesbag checkpoint")
            [(self._version,)] = database.execute("PRAGMA user_version")
            if not 1 <= self._version <= format_version():
                raise self._refusal("was written in another version's format")
            try:
                self._run, self._parts = _owner(database)
                self._identity = _deserialize_identity(self._parts)
            except (ValueError, TypeError, RecursionError) as error:
                raise self._refusal(f"is damaged ({describe_error(error)})") from error
            self._held = {name for (name,) in database.execute("SELECT name FROM blocks")}

    @property
    def seed(self) -> int | None:
        """The seed of the run that started this checkpoint."""
        return None if self._run is None else self._run[2]

    @contextmanager
    def claim(self, model: str, bags: str, seed: int, identity: Identity) -> Iterator[None]:
        lock = self._acquire_lock()
        try:
            self._look()
            if self._run is None:
                self._start((model, bags, seed), SavedIdentity(identity.sure, identity.doubtful))
            elif self._run[0] != model:
                raise self._refusal("comes from other data, another model or other settings")
            elif cause := find_changed_part(identity.sure, self._identity.sure):
                raise self._refusal(f"comes from another model or function: {cause}")
            elif self._run[1] != bags:
                raise self._refusal(
                    "comes from other settings (bags, scheme, groups, strata or seed)"
                )
            yield
        finally:
            with suppress(OSError):
                os.remove(lock.lock_file)
            lock.release()

    def _acquire_lock(self) -> BaseFileLock:
        lock = FileLock(f"{self.path}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(
                f"Another run is using the checkpoint {self.path}. Wait for it to end, stop it, "
                "or give another path. If no run is using it, the lock is stale, as when a run on "
                f"another node was killed: delete {lock.lock_file}, and make the same call again."
            ) from None
        # Where flock is not implemented, older versions of filelock raise the second.
        except (OSError, NotImplementedError) as error:
            raise OSError(
                f"Cannot lock the checkpoint {self.path} by the file {lock.lock_file}: {error}. "
                f"{_LOCK_REMEDY}"
            ) from error
        return lock

    def _start(self, run: tuple[str, str, int], identity: SavedIdentity) -> None:
        self.path.touch()
        with self._transaction() as database:
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {self._version}")
            database.execute(_TABLES["blocks"])
            database.execute(_TABLES["run"])
            database.execute("INSERT INTO run VALUES (?, ?, ?)", run)
            self._store_identity(database, identity)

    def _store_identity(self, database: sqlite3.Connection, identity: SavedIdentity) -> None:
        rows = [(*key, text) for key, text in _serialize_identity(identity).items()]
        database.execute("DROP TABLE IF EXISTS parts")
        database.execute(_TABLES["parts"])
        database.executemany("INSERT INTO parts VALUES (?, ?, ?)", rows)
        self._run, self._parts = _owner(database)
        self._identity = identity

    def confirm(
        self, identity: SavedIdentity, find_mismatch: Callable[[SavedIdentity], str | None]
    ) -> None:
        if self._held and (cause := find_mismatch(self._identity)):
            raise self._refusal(f"comes from another model or function: {cause}")
        # The file may have been deleted or replaced during the full-data fit.
        if _serialize_identity(identity) != self._parts and self._while_ours("SELECT 1"):
            with self._transaction() as database:
                self._store_identity(database, identity)

    def holds(self, block: slice | None) -> bool:
        return _name(block) in self._held

    def _while_ours(self, statement: str, *values: object) -> list[Any] | None:
        """The statement's rows; None if the file has been deleted or replaced."""
        if not self.path.exists():
            return None
        with self._transaction() as database:
            started = database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
            ours = started and _owner(database) == (self._run, self._parts)
            return database.execute(statement, values).fetchall() if ours else None

    def read(self, block: slice | None) -> Fits:
        name = _name(block)
        if not (rows := self._while_ours("SELECT fits FROM blocks WHERE name = ?", name)):
            raise ValueError(f"The checkpoint {self.path} was deleted or replaced during this run.")
        try:
            return self._deserialize_fits(block, rows[0][0])
        except Exception as error:  # NumPy and zipfile each have several for that.
            with self._transaction() as database:
                # The bags were fitted by the plan that the fit to all the data made.
                database.execute("DELETE FROM blocks WHERE name = ? OR ?", [name, block is None])
            raise ValueError(
                f"The checkpoint {self.path} had a damaged block ({name}), which is now taken out. "
                f"The same call will fit it again. The cause: {describe_error(error)}."
            ) from error

    def _deserialize_fits(self, block: slice | None, blob: bytes) -> Fits:
        with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
            if any(item.compress_type != zipfile.ZIP_STORED for item in arrays.zip.infolist()):
                raise ValueError("it is compressed, so its size has no bound")
            entries = {str(key): arrays[f"arr_{at}"] for at, key in enumerate(arrays["names"])}
            version = int(arrays.get("format_version", self._version))
            validate.one_of("format", version, range(1, format_version() + 1))
            checksum = str(arrays["checksum"]) if "checksum" in arrays else None
        check_checksum(checksum, self._describe_block(block), entries, version)
        check_entries(entries, 1 if block is None else block.stop - block.start)
        return fits_of(migrated_entries(entries, version))

    def _describe_block(self, block: slice | None) -> str:
        """Return text for a block's checksum, which ties it to its run and its bags."""
        return json.dumps([self._run, _name(block)])

    def write(self, block: slice | None, fits: Fits) -> None:
        if self._lost:
            return
        blob, entries = io.BytesIO(), entries_of(fits)
        np.savez(
            blob,
            *entries.values(),
            names=list(entries),
            format_version=format_version(),
            checksum=compute_checksum(self._describe_block(block), entries),
        )
        insert = "INSERT OR REPLACE INTO blocks VALUES (?, ?)"
        if self._while_ours(insert, _name(block), blob.getvalue()) is None:
            self._lost = True
            warnings.warn(
                f"The checkpoint {self.path} was deleted or replaced. This run goes on "
                "without one.",
                stacklevel=1,
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """It never makes the file, which another run may be about to."""
        try:
            connection = sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True)
            with closing(connection) as database, database:
                database.execute("BEGIN")
                for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL"):
                    if sql not in _TABLES.values():
                        raise self._refusal(f"is not a bayesbag checkpoint: it has {sql!r:.80}")
                yield database
        except sqlite3.OperationalError as error:
            code = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
            if code == "SQLITE_ERROR":
                raise self._refusal(f"is damaged ({error})") from error
            remedy = _LOCK_REMEDY
            if code.startswith("SQLITE_BUSY"):
                remedy = "Close the program that has it open, or copy it and give the copy's path."
            elif code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
                remedy = "Free some disk space, and make the same call again."
            raise OSError(
                f"Cannot use the checkpoint {self.path}: {error} ({code}). Its finished blocks are "
                f"safe. {remedy}"
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._refusal(f"is damaged, or is not a bayesbag checkpoint ({error})") from error

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {cause}. It was left as it is. "
            "Give another path, or delete it to start again."
        )


def _owner(database: sqlite3.Connection) -> tuple[tuple[str, str, int], _Parts]:
    """The run, and its model's identity. Format 1 kept none."""
    [run] = database.execute("SELECT model, bags, seed FROM run")
    validate.whole_number("the seed", run[2], least=0)
    kept = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'parts'").fetchall()
    parts = database.execute("SELECT * FROM parts").fetchall() if kept else []
    return run, {(doubtful, name): own for doubtful, name, own in parts}


def _serialize_identity(identity: SavedIdentity) -> _Parts:
    probes = {name: json.dumps(values.tolist()) for name, values in identity.probes.items()}
    by_kind = {_SURE: identity.sure, _DOUBTFUL: identity.doubtful, _PROBE: probes}
    return {(kind, name): text for kind, parts in by_kind.items() for name, text in parts.items()}


def _deserialize_identity(parts: _Parts) -> SavedIdentity:
    def select_kind(expected_kind: int) -> dict[str, str]:
        return {name: text for (kind, name), text in parts.items() if kind == expected_kind}

    probes = {name: np.array(json.loads(text), float) for name, text in select_kind(_PROBE).items()}
    return SavedIdentity(select_kind(_SURE), select_kind(_DOUBTFUL), probes)


def _name(block: slice | None) -> str:
    return "standard" if block is None else f"{block.start}:{block.stop}"
