"""Which files `predict` may replace."""

import errno

import pyarrow as pa
import pytest
from pyarrow import parquet
from support import Workspace, click_lines, files_in, job

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.driver.directory_output import DirectoryOutput

LINES = click_lines(50)
MARKER = ".shardfm-output.json"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("model")).train(LINES)


def assert_refused(work, model, directory, name):
    before = files_in(directory)
    with pytest.raises(ShardfmError, match=f"holds {name}.*move or delete it"):
        work.predict(model, LINES, out=directory, replace=True)
    assert files_in(directory) == before


@pytest.mark.parametrize("flag", ["_SUCCESS", "_INCOMPLETE"])
@pytest.mark.parametrize(
    "name", ["part-0.parquet", "part-00000.parquet", "part-00000.txt", "task_0"]
)
def test_another_programs_part_files_are_kept(work, model, name, flag):
    (directory := work.path("out")).mkdir()
    (directory / flag).touch()
    if name.endswith("parquet"):
        parquet.write_table(pa.table({"rowID": [0], "pred": [0.5]}), directory / name)
    else:
        (directory / name).write_text("0,0.5,0.9,1\n")
    assert_refused(work, model, directory, name)


@pytest.mark.parametrize("name", ["part-00000.txt", "part-00001.txt"])
def test_a_file_that_the_marker_does_not_list_is_kept(work, model, name):
    directory = work.path("out")
    first_line = work.predict(model, LINES, out=directory).splitlines(keepends=True)[0]
    (directory / name).write_text(first_line)
    assert_refused(work, model, directory, name)


@pytest.mark.parametrize("file_format", ["text", "parquet"])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared"])
def test_predictions_without_a_marker_are_recognized_by_content(work, model, loss, file_format):
    directory, data = work.path("out"), work.write(LINES)
    options = {"shardfm.predict.format": file_format, "out": directory}
    job("predict", load=work.train(data, loss=loss), predict=data, **options)
    (directory / MARKER).unlink()
    (directory / "_notes").write_text("mine")
    with pytest.raises(ShardfmError, match="deleteonexist"):
        work.predict(model, data, out=directory)
    assert work.predict(model, data, out=directory, replace=True) == work.predict(model, data)
    assert files_in(directory).keys() == {MARKER, "_SUCCESS", "_notes", "part-00000.txt"}
    assert not (directory / "_SUCCESS").read_bytes()


@pytest.mark.parametrize("may_replace", [False, True])
def test_predictions_of_an_overlapping_job_are_kept(work, model, monkeypatch, may_replace):
    directory, publish = work.path("out"), DirectoryOutput.publish

    def publish_after_another_job(*arguments):
        monkeypatch.setattr(DirectoryOutput, "publish", publish)
        work.predict(model, LINES[:3], out=directory)
        publish(*arguments)

    monkeypatch.setattr(DirectoryOutput, "publish", publish_after_another_job)
    with pytest.raises(ShardfmError, match="another job wrote" if may_replace else "not empty"):
        work.predict(model, LINES, out=directory, replace=may_replace)
    assert files_in(directory).keys() == {MARKER, "_SUCCESS", "part-00000.txt"}
    assert (directory / "part-00000.txt").read_text() == work.predict(model, LINES[:3])


def test_a_write_error_names_the_output(work, model, monkeypatch):
    directory, create = work.path("out"), Location.create

    def create_on_full_disk(location):
        if location.name == "probe":
            return create(location)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Location, "create", create_on_full_disk)
    with pytest.raises(ShardfmError, match=f"cannot write to {directory}: .*No space left"):
        work.predict(model, LINES, out=directory)
