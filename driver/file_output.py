"""An output that is one file. It replaces only a file whose content shows that we wrote it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfm.core.errors import ShardfmError
from shardfm.core.locks import wait_for_lock
from shardfm.core.storage import Location
from shardfm.driver import outputs


class FileOutput:
    """Construct it before the work starts: that raises if `file` cannot take the output."""

    def __init__(
        self, file: Location, may_replace: bool, kind: str, is_own_file: Callable[[Location], bool]
    ) -> None:
        """`kind` names the output in errors, as in "a delta"."""
        self.file, self._initial_stamp = file, outputs.read_stamp(file)
        if file.is_folder():
            raise ShardfmError(f"{file} is a folder, but {kind} is one file")
        if file.exists() and not (self._initial_stamp and is_own_file(file)):
            raise ShardfmError(
                f"{file} is not {kind} that shardfm wrote, so --replace does not apply to it: "
                "move or delete it, or choose another name"
            )
        if file.exists() and not may_replace:
            raise ShardfmError(f"{file} already exists: choose another name, or add --replace")

    @contextmanager
    def stage(self) -> Iterator[Location]:
        """Yield a temporary file, which becomes the output if the block succeeds."""
        with outputs.writing(self.file), outputs.scratch(self.file.parent) as staging:
            temporary_file = staging / self.file.name
            yield temporary_file
            temporary_file.flush_to_disk()
            with wait_for_lock(self.file.parent):
                outputs.check_unchanged(self.file, self._initial_stamp, self.file)
                temporary_file.move_to(self.file)
