"""Jobs whose files are all on an S3 server."""

import pytest
from delta_logs import write_edited_table
from pyarrow.fs import copy_files
from support import assert_same_model, click_lines, job
from tables import click_table, s3_round_trip, save_csv, save_parquet

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location


@pytest.mark.parametrize(("scheme", "save"), [("s3", save_csv), ("s3a", save_parquet)])
def test_data_model_predictions_and_log_on_s3(work, bucket, scheme, save):
    s3_round_trip(work, bucket.replace("s3", scheme, 1), save(work, click_table()))


def test_an_output_that_cannot_be_written_fails_before_any_row_is_read(work, bucket):
    model, unread = work.train(click_lines(20)), work.write(["not a row"])
    (work.folder / "file").touch()
    for target in ("s3://no-such-bucket/out", work.folder / "file/out"):
        with pytest.raises(ShardfmError, match=r"cannot write to .*angel.save.model.path"):
            work.train(unread, save=target)
        with pytest.raises(ShardfmError, match=r"cannot write to .*angel.log.path"):
            work.train(unread, log=target)
        with pytest.raises(ShardfmError, match=r"cannot write to .*angel.predict.out.path"):
            work.predict(model, unread, out=target)


def test_a_failed_job_leaves_no_object(work, bucket):
    with pytest.raises(ShardfmError, match=f"no such file or folder: {bucket}/none"):
        work.train(f"{bucket}/none")
    with pytest.raises(ShardfmError, match="line 1"):
        work.train(["not a row"], save=f"{bucket}/model")
    assert not Location.of(f"{bucket}/model").children()


def test_credentials_in_a_path_are_refused_and_not_shown(bucket):
    with pytest.raises(ShardfmError, match="cannot hold credentials") as caught:
        job("train", train=bucket.replace("//", "//me:hush@"))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["dbfs", "hdfs", "viewfs"])
def test_a_uri_with_one_slash_is_not_a_local_path(scheme):
    assert Location.of(f"{scheme}:/a/b") == Location(f"{scheme}://", "/a/b")
    assert Location.of(f"./{scheme}:/a").is_local
    assert Location.of("file:/a/b") == Location.of("/a/b")


def test_a_model_is_not_saved_below_a_directory_named_after_its_scheme(work):
    path = work.write(click_lines(20))
    for target, message in (("dbfs:/a/b", "cannot open dbfs:"), ("s3:/a/b", "names no bucket")):
        with pytest.raises(ShardfmError, match=message):
            work.train(path, save=target)
    assert list(work.folder.iterdir()) == [path]


def test_a_delta_table_on_s3_gives_its_live_rows(work, bucket):
    write_edited_table(directory := work.folder / "delta")
    root = Location.of(f"{bucket}/delta")
    copy_files(str(directory), root.native, destination_filesystem=root.system)
    assert_same_model(work.train(str(root)), work.train(directory))


def test_a_file_uri_is_a_local_path(work):
    path = work.write(click_lines(20))
    work.train(path.as_uri(), save=(work.folder / "there").as_uri())
    assert work.predict(work.folder / "there", path)
