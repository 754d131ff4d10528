"""A store as files that git can keep, and back.

    local/runs/       the root as it was, with each SQLite file as NAME.sqlite.sql
    local/mtimes.json which git does not keep
    postgres/dump.sql

Restoring knows the released formats, which never change, and nothing of today's.
"""

import contextlib
import json
import os
import re
import shutil
import sqlite3


def save_folder(root, snapshot):
    ignored = shutil.ignore_patterns("*.lock", "*.sqlite", "*.sqlite-*")
    shutil.copytree(root, snapshot / "runs", ignore=ignored)
    mtimes = {
        str(path.relative_to(snapshot / "runs")): path.stat().st_mtime_ns
        for path in sorted((snapshot / "runs").rglob("*"))
        if path.is_file()
    }
    (snapshot / "mtimes.json").write_text(json.dumps(mtimes, indent=1) + "\n")
    for database in root.glob(".runlens/*.sqlite"):
        with contextlib.closing(sqlite3.connect(database)) as db:
            dump = "".join(f"{statement};\n" for statement in _statements(db))
        (snapshot / "runs" / ".runlens" / f"{database.name}.sql").write_text(dump, "utf-8")


def _statements(db):
    """Unlike `iterdump`, this keeps the version and FTS5's tables, and leaves JSON readable."""
    yield "PRAGMA journal_mode = WAL"
    yield f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]}"
    kinds = {name: kind for _, name, kind, *_ in db.execute("PRAGMA main.table_list")}
    schema = db.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    made_by_sqlite = {name for name in kinds if kinds[name] == "shadow"} | {"sqlite_sequence"}
    yield from (sql for name, sql in schema if name not in made_by_sqlite)
    for name, _ in schema:
        if kinds.get(name) not in ("table", "shadow"):
            continue
        if name in made_by_sqlite:
            yield f"DELETE FROM {name}"
        for row in db.execute(f"SELECT * FROM {name}").fetchall():
            yield f"INSERT INTO {name} VALUES ({', '.join(_literal(db, value) for value in row)})"


def _literal(db, value):
    if isinstance(value, bytes) and value.startswith((b'{"', b'["')):
        return f"CAST({_literal(db, value.decode())} AS BLOB)"
    return db.execute("SELECT quote(?)", (value,)).fetchone()[0]


def restore_folder(snapshot, root):
    """As from a backup: the files have their sizes and mtimes, but new inodes."""
    shutil.copytree(snapshot / "runs", root)
    for name, mtime in json.loads((snapshot / "mtimes.json").read_text()).items():
        os.utime(root / name, ns=(mtime, mtime))
    for dump in list(root.glob(".runlens/*.sql")):
        with contextlib.closing(sqlite3.connect(dump.with_suffix(""))) as db:
            db.executescript("PRAGMA synchronous = OFF;" + dump.read_text("utf-8"))
        dump.unlink()


def update_inodes(root):
    """Make the index know the restored files, as it does after an upgrade in place."""
    with contextlib.closing(sqlite3.connect(root / ".runlens/index.sqlite")) as db, db:
        for run_id, log in db.execute("SELECT run_id, file FROM runs").fetchall():
            inode = (root / run_id / log).stat().st_ino
            db.execute("UPDATE runs SET inode = ? WHERE run_id = ?", (inode - 2**63, run_id))
            (saved,) = db.execute("SELECT scan FROM scans WHERE run_id = ?", (run_id,)).fetchone()
            scan = json.loads(saved)
            scan["signature"][1] = inode
            db.execute(
                "UPDATE scans SET scan = ? WHERE run_id = ?", (json.dumps(scan).encode(), run_id)
            )


def save_database(postgres, url, snapshot):
    dump = postgres._run("pg_dump", "--no-owner", "--no-privileges", "--inserts", url)
    # Comments, settings and psql's own commands tie a dump to one version of PostgreSQL.
    portable = re.sub(r"^(--.*|SET .*|\\.*|)\n", "", dump, flags=re.MULTILINE)
    snapshot.mkdir(parents=True)
    (snapshot / "dump.sql").write_text(portable, "utf-8")


def restore_database(snapshot, postgres, url):
    postgres.sql((snapshot / "dump.sql").read_text("utf-8"), url)
