"""A run's output folder."""

import hashlib
import os
import re
from pathlib import Path

from threadlog.schemas.errors import InvalidInput, LimitExceeded
from threadlog.schemas.runs import OutputFile
from threadlog.schemas.values import clean_text

MAX_OUTPUT_FILES = 100_000


def folder_of_thread(root: Path, thread_id: str) -> Path:
    """A thread id is the user's text, so only a plain one is used as a name as it stands."""
    if re.fullmatch(r"[a-z0-9_-]{1,64}", thread_id):
        return root / thread_id
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", thread_id)[:48]
    return root / f"{readable}.{hashlib.sha256(thread_id.encode()).hexdigest()[:16]}"


def scan(folder: Path) -> list[OutputFile]:
    """Every regular file under the folder. Links are not followed."""
    files: list[OutputFile] = []
    pending = [folder] if folder.exists() else []
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry))
                elif entry.is_file(follow_symlinks=False):
                    files.append(_described(folder, Path(entry)))
                if len(files) > MAX_OUTPUT_FILES:
                    raise LimitExceeded(f"the output folder holds more than {MAX_OUTPUT_FILES} files")
    return sorted(files, key=lambda file: file.path)


def _described(folder: Path, path: Path) -> OutputFile:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return OutputFile(path=path.relative_to(folder).as_posix(), size=file.tell(), sha256=digest)


def path_inside(folder: Path, path: str | os.PathLike[str]) -> str:
    """The path as a receipt names it. It must exist, and inside the folder."""
    root = folder.resolve()
    resolved = (root / path).resolve()
    if not resolved.is_relative_to(root):
        raise InvalidInput(f"{os.fspath(path)} is outside the run's output folder")
    if not resolved.exists():
        raise InvalidInput(f"{os.fspath(path)} is not in the run's output folder")
    return clean_text(resolved.relative_to(root).as_posix())
