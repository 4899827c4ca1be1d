"""Writing a file so that a reader, or a crash, never finds half of it."""

import os
import uuid
from pathlib import Path

from jaxlsq.errors import InputError

DRAFT = ".{}.partial"


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    target = Path(os.path.realpath(path))  # write through a link rather than replace it
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file. Name a file to write.")
    draft = target.with_name(DRAFT.format(uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)
