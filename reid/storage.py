"""Folders in S3-style storage, which are worked on through a local copy."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

from pyarrow import ArrowException, fs

from cluster.base import InputError, require

_THREADS = 16
_copies: list[tempfile.TemporaryDirectory[str]] = []  # each is deleted when the process ends


def as_uri(location: str | Path) -> str | None:
    """`location`, if it is like s3://bucket/folder. A `Path` has lost one of those slashes."""
    found = re.fullmatch(r"(s3|gs|gcs|abfs|hdfs|file):/+(.*)", str(location))
    return f"{found[1]}://{'/' * (found[1] == 'file')}{found[2]}" if found else None


def local(location: str | Path) -> Path:
    """An absolute path. Remote files are copied first: a whole folder, or a table with its own."""
    if not (uri := as_uri(location)):
        return Path(location).expanduser().absolute()
    mirror = Mirror(uri)
    if mirror.pull():
        return mirror.path
    # Only now is the name itself asked for: a role that is limited to a folder may be denied that.
    require(mirror.is_file(), f"There is nothing at {uri}.")
    mirror.root, _, name = mirror.root.rpartition("/")
    mirror.pull()
    return mirror.path / name


class Mirror:
    """A remote folder, and a temporary `path` that stands for it."""

    def __init__(self, uri: str) -> None:
        # A name stands as it is written, as in the AWS command line, and pyarrow wants it escaped.
        place, mark, options = uri.partition("?")
        parts = urlsplit(escaped := quote(place, safe="/:@") + mark + options)
        require(
            not (parts.password or (parts.scheme == "s3" and parts.username)),
            "A key in a location would be saved with the run. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY instead.",
        )
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        try:
            if parts.scheme == "s3" and endpoint and not parts.query:
                self._files = fs.S3FileSystem(endpoint_override=endpoint)
                root = uri[5:]
            else:
                self._files, root = fs.FileSystem.from_uri(escaped)
        except (ArrowException, OSError, ValueError) as error:
            raise InputError(f"Cannot reach {uri}: {error}") from error
        _copies.append(tempfile.TemporaryDirectory(prefix="reid-copy-"))
        self.uri = uri
        self.root = root.rstrip("/")
        self.path = Path(_copies[-1].name)
        self._sent: dict[Path, int] = {}

    def is_file(self) -> bool:
        return self._files.get_file_info(self.root).is_file

    def pull(self, names: Collection[str] | None = None) -> int:
        """Fetch these files and folders, or all. Returns how many files that was."""
        try:
            inside = fs.FileSelector(self.root, allow_not_found=True, recursive=True)
            found = self._files.get_file_info(inside)
        except NotADirectoryError:
            found = []
        paths = [PurePosixPath(one.path).relative_to(self.root) for one in found if one.is_file]
        paths = [path for path in paths if path.parts and (names is None or path.parts[0] in names)]
        for path in paths:
            require(".." not in path.parts, f"{self.uri} holds a name that leads out of it: {path}")

        def fetch(path: PurePosixPath) -> None:
            (self.path / path).parent.mkdir(parents=True, exist_ok=True)
            source = self._files.open_input_stream(f"{self.root}/{path}", compression=None)
            with source, (self.path / path).open("wb") as sink:
                shutil.copyfileobj(source, sink, 1 << 22)

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(fetch, paths))
        self._sent = self._listing()
        return len(paths)

    def push(self, last: Path) -> None:
        """Send what has changed, with the file `last` after all the rest; then delete what has."""
        now = self._listing()
        changed = {file for file, stamp in now.items() if self._sent.get(file) != stamp}
        # An object store needs no folders, and making one takes rights on the whole bucket.
        if self._files.type_name not in ("s3", "gcs"):
            for folder in {file.parent for file in changed}:
                self._files.create_dir(self._remote(folder))
        with ThreadPoolExecutor(_THREADS) as pool:
            for files in (changed - {last}, changed & {last}):
                list(pool.map(self._send, files))
        for file in self._sent.keys() - now.keys():
            if self._files.get_file_info(self._remote(file)).is_file:
                self._files.delete_file(self._remote(file))
        self._sent = now

    def _send(self, file: Path) -> None:
        with self._files.open_output_stream(self._remote(file), compression=None) as sink:
            sink.write(file.read_bytes())

    def _remote(self, path: Path) -> str:
        return str(PurePosixPath(self.root, path.relative_to(self.path).as_posix()))

    def _listing(self) -> dict[Path, int]:
        """Hidden files are a run's scratch."""
        files = []
        for folder, folders, names in self.path.walk():
            folders[:] = [name for name in folders if not name.startswith(".")]
            files += [folder / name for name in names if not name.startswith(".")]
        return {file: file.stat().st_mtime_ns for file in files}
