"""Replace a file only by a whole one."""

import os
import uuid

from bayesbag.common import validate


def write_atomically(path: validate.FilePath, content: bytes | memoryview) -> None:
    """Whatever goes wrong, the path holds either its old content or all of the new."""
    target = validate.output_path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(
            error.errno, f"Cannot write {path}: {error.strerror}. An earlier file there is intact."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
