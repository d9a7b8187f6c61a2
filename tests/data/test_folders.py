import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlspark
from rlspark import InputError, Simulator
from rlspark.data.demonstrations import read_steps
from rlspark.data.folders import UNFINISHED, read_parquet, step_file
from tests.envs.toys import Goal

FORMAT_1 = "steps-000000-000000000-00000.parquet"


def save(folder, *files, **columns):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns or {"file": [file]}), folder / file)


def test_an_overwritten_table_has_its_new_rows_whatever_is_cached_or_the_name_matches(rl, tmp_path):
    save(tmp_path / "12:30 run1", "neighbour.parquet")
    options = {"episodes": 1, "out": tmp_path / "12:30 run[1]", "overwrite": True}
    old = rlspark.rollouts(rl, Goal, lambda _: [1], **options).cache()
    assert old.count() == 5
    assert [row.action for row in rlspark.rollouts(rl, Goal, lambda _: [-1], **options).collect()] == [[-1]] * 5
    old.unpersist()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["_steps-draft.parquet"], "holds no Parquet files"),
        ([step_file("a" * 12, 0, 1), UNFINISHED], "rollouts is naming its files, or was killed"),
        ([step_file("a" * 12, 1, 3)], "has 1 of its table's 3 files"),
        ([step_file("a" * 12, 0, 1), f"more/{FORMAT_1}"], "more is unfinished, or was copied without its _SUCCESS"),
        ([step_file("a" * 12, 0, 1), FORMAT_1, "_SUCCESS"], "mixes the files of several tables"),
    ],
)
def test_a_table_that_is_not_whole_is_refused(rl, tmp_path, files, message):
    save(tmp_path / "[a] 100%", *files)
    with pytest.raises(InputError, match=message):
        read_parquet(rl, tmp_path / "[a] 100%")


@pytest.mark.parametrize(
    ("files", "columns"),
    [
        (["top.parquet", "monday/a.parquet", "g=9/seed-0/b.parquet"], ["file"]),
        (["day=1/a.parquet", "day=2/b.parquet"], ["file", "day"]),
    ],
)
def test_every_file_below_a_folder_is_read(rl, tmp_path, files, columns):
    save(tmp_path, *files)
    frame = read_parquet(rl, tmp_path)
    assert (frame.columns, sorted(row.file for row in frame.collect())) == (columns, sorted(files))


@pytest.mark.slow
def test_a_lerobot_dataset_opens_at_its_root_by_its_own_names(rl, tmp_path):
    save(tmp_path, "meta/episodes/chunk-000/file-000.parquet", "meta/tasks.parquet")
    for file in ("meta/info.json", "README.md", "videos/top/file-000.mp4"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("{}")
    for episode in range(2):
        columns = {"observation.state": [[1.0, 0.0, 0.0]] * 2, "next.reward": [0.0, 1.0], "next.done": [False, True]}
        numbers = {"episode_index": [episode] * 2, "frame_index": [0, 1]}
        save(tmp_path, f"data/chunk-00{episode}/file-000.parquet", action=[[0.5]] * 2, **columns, **numbers)
    clone = rlspark.clone(rl, tmp_path, "Pendulum-v1", hidden=(8,), learning_rate=0.01, holdout=0, progress=False)
    assert clone([1, 0, 0]) == pytest.approx([0.5], abs=0.05)

    def rewards(source, limit):
        return read_steps(rl, source, Simulator("Pendulum-v1", max_episode_steps=limit), 10).rewards.tolist()

    assert rewards(tmp_path, 2) == [0, 0]  # the last steps are not terminal, and have no next
    table = read_parquet(rl, tmp_path)
    assert rewards(table.withColumn("next.truncated", table.episode_index == 1), 200) == [0, 1, 0]
    assert rewards(table.where("episode_index = 0"), 200) == [0, 1]
    with pytest.raises(InputError, match=r"2 of the 2 episodes .* after 2 steps"):
        rewards(tmp_path, 200)


@pytest.mark.slow
def test_plain_spark_fails_on_a_folder_whose_writer_was_killed_as_it_named_the_files(rl, tmp_path):
    save(tmp_path, step_file("a" * 12, 0, 1), step_file("b" * 12, 0, 2))
    (tmp_path / UNFINISHED).write_text("rollouts has not finished.")
    with pytest.raises(Exception, match=UNFINISHED):
        rl.spark_session.read.parquet(str(tmp_path)).count()
