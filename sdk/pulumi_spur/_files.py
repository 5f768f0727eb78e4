"""Writing a file so that a reader finds all of it or none."""

import os
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Put a file that every user can read in place of this one, in one step."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise OSError("it is a directory, a link or a device")
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".pulumi-spur-", suffix=".tmp")  # never a *.prom
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        draft.chmod(0o644)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
