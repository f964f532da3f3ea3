"""Starting, resuming and amending a run, and storing its attempts as they finish."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import os
import platform
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import filelock
from pydantic import BaseModel
from pydantic_core import to_json

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, StorageError
from injectscope.core.files import PathName, base_folder
from injectscope.core.records import Attempt, Case, Failed, Failure
from injectscope.core.secrets import environment_secrets, hide_secrets
from injectscope.core.text import listing
from injectscope.runs.folder import (
    ATTEMPTS,
    BASE_FOLDER,
    CASES,
    FORMAT,
    INFO,
    REPORT,
    SUMMARY,
    Amendment,
    AttemptStatus,
    RunFolder,
    RunInfo,
    cases_digest,
)
from injectscope.runs.migration import case_line, migrated, with_added
from injectscope.runs.storage import (
    PRIVATE_FILE,
    PRIVATE_FOLDER,
    make_file,
    make_folder,
    replacing,
    write_text,
    writing,
)

DEFAULT_PARENT = Path("runs")
_LOCK = ".lock"
_Migration = Callable[[RunFolder], RunInfo]
_ANSWER = (
    b'{"subject":%b,"case":%b,"basis":%b,'
    b'"outcome":{"status":"returned","answer":%b},"evidence":null}\n'
)


def tries_again(failure: Failure | None, retry_failed: bool) -> bool:
    """The one rule of resuming. `failure` is that of the stored attempt, or None for an answer."""
    return failure is Failure.NOT_RUN or (failure is not None and retry_failed)


def _without_keys(attempt: Attempt[Any], secrets: Callable[[], list[str]]) -> Attempt[Any]:
    if not isinstance(failed := attempt.outcome, Failed):
        return attempt
    if (detail := hide_secrets(failed.detail, secrets())) == failed.detail:
        return attempt
    return attempt.model_copy(update={"outcome": failed.model_copy(update={"detail": detail})})


class RunWriter(RunFolder):
    """A run folder that this process holds. Threads may share it."""

    def __init__(self, path: Path, log: IO[bytes]) -> None:
        super().__init__(path)
        self._log = log
        self._guard = threading.Lock()

    def store(self, *attempts: Attempt[Any]) -> None:
        """Hand the attempts to the operating system, so that they outlive this process."""
        secrets = functools.cache(environment_secrets)
        kept = (_without_keys(attempt, secrets) for attempt in attempts)
        self._append(attempt.model_dump_json().encode() + b"\n" for attempt in kept)

    def store_answers(self, subject: str, answers: Iterable[tuple[str, str, bytes]]) -> None:
        """`store` for many answers without evidence, each as its case, its basis and its JSON.

        It builds no `Attempt`, which would take longer than all the rest.
        """
        opening = to_json(subject)
        self._append(
            _ANSWER % (opening, to_json(case), to_json(basis), answer)
            for case, basis, answer in answers
        )

    def _append(self, lines: Iterable[bytes]) -> None:
        data = memoryview(b"".join(lines))
        with self._guard, writing(self.path / ATTEMPTS):
            end = self._log.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[self._log.write(data) :]
            except OSError:
                self._log.truncate(end)  # Another thread's line must not follow half of this one.
                raise

    def pending(self, retry_failed: bool) -> Callable[[str, str, str], bool]:
        """Tells whether a subject, a case and a basis are still to do.

        An answer is never asked for again. A failure is, with `retry_failed`.
        """
        done = {
            (attempt.subject, attempt.case, attempt.basis)
            for attempt in self._records(ATTEMPTS, AttemptStatus)
            if not tries_again(attempt.outcome.failure, retry_failed)
        }
        return lambda subject, case, basis: (subject, case, basis) not in done

    def note(self, name: str, fact: object) -> None:
        """Keep a fact in `run.json`."""
        value = fact.model_dump(mode="json") if isinstance(fact, BaseModel) else fact
        self.update(facts=self.info.facts | {name: value})

    def update(self, **changes: Any) -> None:
        with self._guard:
            self.info = self.info.model_copy(update=changes)
            _save(self.path, self.info)


@contextmanager
def open_run(
    out: PathName | None,
    *,
    kind: str,
    spec: BaseModel,
    cases: Iterable[Case],
    digests: Mapping[str, str] | None = None,
    libraries: Iterable[str] = (),
    amend: str | None = None,
    reopen_finished: bool = False,
) -> Iterator[RunWriter]:
    """Store the spec and cases, or check them against the run that `out` already holds.

    Without `out`, an unfinished run of the same spec under `runs/` is resumed (with
    `reopen_finished`, a finished one too); otherwise a new folder is made there. `digests` names
    whatever else must not change unrecorded. The run counts as finished if the block ends well.
    """
    with ExitStack() as stack:
        parent = _staging_folder(out)
        with writing(parent):
            make_folder(parent)
            staged = tempfile.TemporaryFile(dir=parent)  # noqa: SIM115
        stack.callback(_discard, staged)
        digest, case_type = _stage(cases, staged, parent)
        info = RunInfo(
            format=FORMAT,
            kind=kind,
            started=_now(),
            spec=with_added(kind, spec.model_dump(mode="json")),
            digests={"cases": digest, **(digests or {})},
            versions=_versions(libraries),
            facts={BASE_FOLDER: os.path.relpath(base)} if (base := base_folder()).parts else {},
        )
        as_today = functools.partial(migrated, wanted=info, cases=staged, model=case_type)
        if out is None:
            path = _claim_default(info, as_today, stack, reopen_finished)
        else:
            path = Path(out)
            check_out(path)
            stack.enter_context(hold(path))
        _prepare(path, info, as_today, staged, amend)
        staged.close()
        with writing(path / ATTEMPTS):
            log = stack.enter_context(make_file(path / ATTEMPTS).open("a+b", buffering=0))
            _drop_torn_line(log)
        run = RunWriter(path, log)
        yield run
        with writing(path / ATTEMPTS):
            os.fsync(log.fileno())
        run.update(finished=_now())


class FolderInUseError(StorageError):
    """Another process holds the run folder."""


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Lock the folder. The operating system frees the lock of a process that is killed."""
    lock = filelock.FileLock(path / _LOCK, mode=PRIVATE_FILE, blocking=False)
    with writing(path):
        make_folder(path)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FolderInUseError(
                f"{path}: another injectscope is running in this folder. "
                "Wait for it, or name another with --out."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _save(path: Path, info: RunInfo) -> None:
    write_text(path / INFO, info.model_dump_json(indent=2) + "\n")


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("injectscope", *libraries):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _staging_folder(out: PathName | None) -> Path:
    """On the run's own disk. A mounted volume may be writable where its parent is not."""
    if out is None:
        return DEFAULT_PARENT
    return Path(out) if Path(out).is_dir() else Path(out).absolute().parent


def _discard(staged: IO[bytes]) -> None:
    with suppress(OSError):  # Closing writes again what a full disk has just refused.
        staged.close()


def _stage(cases: Iterable[Case], staged: IO[bytes], parent: Path) -> tuple[str, type[Case]]:
    """Write the cases aside. Returns their digest and their type."""
    digest, case_type = hashlib.sha256(), Case
    with writing(parent):
        for case in cases:
            line, case_type = case_line(case), type(case)
            digest.update(line)
            staged.write(line)
        staged.flush()
    return digest.hexdigest(), case_type


def check_out(out: PathName | None) -> None:
    """Refuse an `out` where a run would overwrite the user's own files."""
    if out is None:
        return
    if (path := Path(out)).is_file():
        raise InputError("is a file. --out names a folder.", path)
    if path.is_dir() and not any((path / name).exists() for name in (INFO, _LOCK)):
        for name in (CASES, ATTEMPTS, SUMMARY, REPORT):
            if (path / name).exists():
                reason = f"holds a {name} that is not from a run. Name another folder with --out."
                raise InputError(reason, path)


def _claim_default(
    info: RunInfo, as_today: _Migration, stack: ExitStack, reopen_finished: bool
) -> Path:
    mark = json_digest([info.spec, info.digests])[:8]
    for earlier in sorted(DEFAULT_PARENT.glob(f"{info.kind}-*-{'[0-9a-f]' * 8}"), reverse=True):
        with suppress(InputError, FolderInUseError):
            stored = RunFolder(earlier)
            is_open = reopen_finished or not stored.info.finished
            is_alike = with_added(stored.info.kind, stored.info.spec) == info.spec
            if is_open and is_alike and not _changes(as_today(stored), info):
                stack.enter_context(hold(earlier))
                return earlier
    stamp, serial = f"{datetime.now():%Y%m%d-%H%M%S}", 1
    while True:
        path = DEFAULT_PARENT / f"{info.kind}-{stamp}{f'.{serial}' if serial > 1 else ''}-{mark}"
        with writing(path), suppress(FileExistsError):
            path.mkdir(PRIVATE_FOLDER)
            stack.enter_context(hold(path))
            return path
        serial += 1


def _changes(stored: RunInfo, wanted: RunInfo) -> list[str]:
    pairs = ((stored.spec, wanted.spec), (stored.digests, wanted.digests))
    names = (key for old, new in pairs for key in old | new if old.get(key) != new.get(key))
    return list(dict.fromkeys(names))


def _prepare(
    path: Path, wanted: RunInfo, as_today: _Migration, staged: IO[bytes], amend: str | None
) -> None:
    def install_cases() -> None:
        staged.seek(0)
        with replacing(path / CASES) as scratch, scratch.open("wb") as file:
            shutil.copyfileobj(staged, file)

    if not (path / INFO).exists():
        install_cases()
        _save(path, wanted)
        return
    stored = as_today(RunFolder(path))
    if stored.kind != wanted.kind:
        raise InputError(f"holds a {stored.kind} run. Name another folder with --out.", path)
    update: dict[str, Any] = {"finished": None}
    if changed := _changes(stored, wanted):
        if not (amend and amend.strip()):
            raise InputError(
                f"holds a run that differs in {listing(changed)}. Name another folder with --out, "
                'or record the change with --amend "REASON".',
                path,
            )
        amendment = Amendment(
            at=_now(),
            reason=amend,
            changed=tuple(changed),
            previous_spec=stored.spec,
            previous_digests=stored.digests,
        )
        amendments = (*stored.amendments, amendment)
        update |= {"spec": wanted.spec, "digests": wanted.digests, "amendments": amendments}
        if stored.digests["cases"] != wanted.digests["cases"]:
            kept = path / f"cases.before-amendment-{len(amendments)}.jsonl"
            if not kept.exists() and (path / CASES).is_file():
                with replacing(kept) as scratch:
                    shutil.copyfile(path / CASES, scratch)
    # In this order: after a crash in between, the same command finds its own digest and goes on.
    _save(path, stored.model_copy(update=update))
    if not (path / CASES).is_file() or cases_digest(path / CASES) != wanted.digests["cases"]:
        install_cases()


def _drop_torn_line(log: IO[bytes]) -> None:
    """Cut the half line that a killed process may have left."""
    end = log.seek(0, os.SEEK_END)
    while end:
        start = log.seek(max(end - 65536, 0))
        newline = log.read(end - start).rfind(b"\n")
        end = start + newline + 1
        if newline >= 0:
            break
    log.truncate(end)
