import os
import signal

import gymnasium
import numpy as np
import pyspark
import pytest
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions
from pyspark.util import PythonEvalType

import rlspark
from rlspark import ARS, SAC, InputError, Simulator
from rlspark.data.demonstrations import read_steps
from rlspark.data.reading import StepTable
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal, Sight

QUICK = {"epochs": 200, "hidden": (16,), "progress": False, "holdout": 0.3}


@pytest.fixture(scope="module")
def teacher():
    policy = rlspark.train(InlineContext(), "Pendulum-v1", ARS(pairs=1), iterations=1, progress=False).policy
    return rlspark.Policy([(np.float32([[0.3], [-0.4], [0.1]]), np.zeros(1, np.float32))], "tanh", *parts(policy))


def parts(policy):
    return policy.normaliser, policy.observations, policy.actions


@pytest.fixture(scope="module")
def steps(rl, teacher):
    return rlspark.rollouts(rl, Simulator("Pendulum-v1", max_episode_steps=100), teacher, episodes=12, seed=3)


def returns(table):
    return [total for _, total in sorted(table.groupBy("episode").sum("reward").collect())]


def test_a_table_holds_the_episodes_of_evaluate(rl, teacher, steps):
    assert steps.columns == ["episode", "step", "observation", "action", "reward", "terminated", "truncated"]
    scores = rlspark.evaluate(rl, "Pendulum-v1", teacher, episodes=12, seed=3, max_steps=100)
    assert returns(steps) == pytest.approx([episode["return"] for episode in scores], rel=1e-12)
    rows = steps.where("episode = 1").orderBy("step").collect()
    assert rows[0].observation == Simulator("Pendulum-v1").make().reset(seed=4)[0].tolist()
    assert all(row.action == teacher(row.observation).tolist() for row in rows)
    assert [row.step for row in rows if row.truncated] == [99]


def test_a_crash_after_a_file_is_written_leaves_no_row_twice(rl, tmp_path, monkeypatch):
    class Crashing:
        def reset(self):
            import rlspark.runs.experiments.step_writer as module

            module._FILE_BYTES = 2**25 if (tmp_path / "crashed").exists() else 1
            if len(list(tmp_path.glob("steps/_steps-*0-00001.parquet"))) and not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

        def __call__(self, observation):
            return [0.5]

    table = rlspark.rollouts(rl, Goal, Crashing(), episodes=64, out=tmp_path / "steps")
    assert (tmp_path / "crashed").exists()
    assert sorted(table.select("episode", "step").collect()) == [(n, step) for n in range(64) for step in range(5)]


@pytest.mark.slow
def test_structs_info_and_grids_become_columns_and_a_used_folder_is_kept(rl, tmp_path):
    options = {"episodes": 2, "out": tmp_path, "grid": {"reach": [0.0, 9.0]}, "log_info": ["reward/*"]}
    table = rlspark.rollouts(rl, Goal, lambda seen: [1], **options)
    row = table.where("reach = 9 and episode = 1 and step = 2").first()
    assert (row.observation.secret, row["reward/alive"], row.is_success, table.count()) == ([0, 2], 1, 1, 20)
    with pytest.raises(InputError, match="already holds steps"):
        rlspark.rollouts(rl, Goal, lambda seen: [1], **options)
    with pytest.raises(InputError, match="Did you mean 'reach'"):
        rlspark.rollouts(rl, Goal, lambda seen: [1], overwrite=True, **options | {"grid": {"rech": [1]}})
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"other files, such as notes\.txt"):
        rlspark.rollouts(rl, Goal, lambda seen: [1], overwrite=True, **options)
    clone = rlspark.clone(rl, table, Goal, actor_obs=["x"], **QUICK | {"epochs": 300})
    assert clone({"x": [0.2]}) == pytest.approx([1], abs=0.05)
    proposed = table.select(rlspark.policy_udf(clone)("observation"), "observation.x").first()
    assert proposed[0] == clone({"x": proposed[1]}).tolist()


@pytest.mark.slow
def test_a_clone_is_the_same_whoever_wrote_the_table(rl, teacher, steps):
    clone = rlspark.clone(rl, steps, "Pendulum-v1", **QUICK)
    assert clone.held_out_error < 0.1 and clone([1, 0, 0.5]) == pytest.approx(teacher([1, 0, 0.5]), abs=0.15)
    other = steps.repartition(3).select(
        functions.col("episode").alias("Trip"),
        array_to_vector(functions.slice("observation", 1, 2)).alias("angle"),
        functions.col("observation")[2].cast("double").alias("speed.z"),
        functions.struct(functions.col("action")[0].alias("torque")).alias("motor"),
    )
    names = {"observation": ["angle", "speed.z"], "action": "motor.torque", "episode": "trip"}
    assert rlspark.clone(rl, other, "Pendulum-v1", **names, **QUICK).to_bytes() == clone.to_bytes()


@pytest.mark.slow
def test_images_and_choices_are_cloned(rl):
    table = rlspark.rollouts(rl, env := Simulator(Sight, size=9), lambda image: 1, episodes=4)
    clone = rlspark.clone(rl, table, env, **QUICK | {"holdout": 0})
    assert dict(table.dtypes)["observation"] == "binary" and clone.kind == "cnn"
    assert {action for (action,) in table.select(rlspark.policy_udf(clone)("observation")).collect()} == {1}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("null", "is null"),
        ("array(1, null, 2)", "holds a null"),
        ("array(1, float('nan'), 2)", "holds nan"),
        ("array(1, 2)", "has 2 numbers, and needs 3"),
    ],
)
def test_a_bad_cell_is_named_by_column_and_row(rl, steps, cell, message):
    table = steps.withColumn("seen", functions.expr(f"if(episode = 7 and step = 31, {cell}, observation)"))
    with pytest.raises(InputError, match=f"Column seen {message}, at episode 7, step 31"):
        rlspark.clone(rl, table, "Pendulum-v1", observation="seen")


def test_actions_in_other_units_are_refused(rl, steps):
    table = steps.withColumn("action", functions.expr("if(episode = 7 and step = 31, 57.3, 2.001)"))
    with pytest.raises(InputError, match=r"57\.3 in element 0, outside the bounds -2 to 2, at episode 7, step 31"):
        rlspark.clone(rl, table, "Pendulum-v1")


def test_large_step_numbers_stay_apart(rl, steps):
    table = steps.withColumn("step", functions.col("step") + 2**60)
    assert len(read_steps(rl, table, Simulator("Pendulum-v1"), 2000).rewards) == 12 * 99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("step", "step * 20", "step 0 is followed by 20"),
        ("step", "step / 50", "holds 0.02, which is no whole number"),
        ("episode", "episode * 100 + step", "Only 0 of buffer_from's 1,200 rows"),
    ],
)
def test_a_table_of_which_the_buffer_would_drop_much_is_refused(rl, steps, column, value, message):
    with pytest.raises(InputError, match=message):
        read_steps(rl, steps.withColumn(column, functions.expr(value)), Simulator("Pendulum-v1"), 2000)


@pytest.mark.slow
def test_scaled_pixels_are_stored_and_cloned_as_they_are(rl):
    def scaled():
        return gymnasium.wrappers.TransformObservation(Sight(size=9), lambda image: image / np.float32(510), None)

    table = rlspark.rollouts(rl, scaled, lambda image: 1, episodes=2)
    seen = scaled().reset(seed=0)[0]
    assert table.where("episode = 0 and step = 0").first().observation == seen.tolist() and seen.any()
    [part] = rlspark.clone(rl, table, scaled, **QUICK | {"epochs": 1}).observations.parts
    assert part.dtype == "float32"
    with pytest.raises(InputError, match="no whole number from 0 to 255"):
        rlspark.clone(rl, table, Simulator(Sight, size=9))


def test_a_wrong_column_is_named(rl, steps):
    with pytest.raises(InputError, match="Did you mean 'action'"):
        rlspark.clone(rl, steps, "Pendulum-v1", action="actions")
    with pytest.raises(InputError, match="Column action holds string"):
        rlspark.clone(rl, steps.withColumn("action", functions.lit("left")), "Pendulum-v1")


@pytest.mark.slow
@pytest.mark.parametrize("version", [pyspark.__version__, "4.0.1"])
def test_the_udf_reads_every_kind_of_cell_with_or_without_pandas(rl, teacher, monkeypatch, version):
    monkeypatch.setattr(pyspark, "__version__", version)
    act, spark, action = rlspark.policy_udf(teacher), rl.spark_session, teacher([1, 0, 0.5]).tolist()
    assert (act.evalType == PythonEvalType.SQL_SCALAR_PANDAS_UDF) == (version == "4.0.1")
    cells = [
        (None, None, None),
        ([1.0, None, 0.5], [[1.0], None], Vectors.dense([1, np.nan, 0.5])),
        ([1.0, 0.0, 0.5], [[1.0], [0.0, 0.5]], Vectors.dense([1, 0, 0.5])),
        ([1.0, 0.0, 0.5], [[1.0, 0.0, 0.5]], Vectors.sparse(3, [0, 2], [1, 0.5])),
    ]
    table = spark.createDataFrame(cells, ["flat", "nested", "vector"]).coalesce(1)
    actions = table.select(*map(act, table.columns)).collect()
    assert actions == [(None,) * 3] * 2 + [(pytest.approx(action),) * 3] * 2
    assert table.limit(1).select(act("flat")).collect() == [(None,)]


@pytest.mark.slow
def test_the_udf_gives_the_policys_actions_in_batch_and_in_a_stream(rl, teacher, steps, tmp_path):
    act, spark = rlspark.policy_udf(teacher), rl.spark_session
    vectors = array_to_vector("observation")
    assert steps.where((act("observation") != steps.action) | (act(vectors) != steps.action)).count() == 0

    stream = spark.readStream.schema(steps.schema).parquet(os.path.dirname(steps.inputFiles()[0]))
    writer = stream.select(act("observation").alias("proposed"), "action").writeStream.trigger(availableNow=True)
    writer.option("checkpointLocation", str(tmp_path)).format("memory").queryName("live").start().awaitTermination()
    assert spark.table("live").where("proposed = action").count() == 1200


@pytest.mark.slow
def test_sac_starts_with_a_table_in_its_buffer(rl, steps):
    small = SAC(num_envs=3, horizon=8, rounds=1, hidden=(8,), minibatch=8, buffer_size=2000)
    table = steps.where("step != 50")
    ring = rlspark.train(rl, "Pendulum-v1", small, iterations=1, buffer_from=table, progress=False)._state.replay
    logged = ring.take(np.arange(ring.stop - 24)).reshape(-1, 3).T.ravel()
    assert len(logged) == 12 * 97 and len(set(logged["episode"])) == 24 and np.abs(logged["action"]).max() <= 1
    goes_on = np.flatnonzero(np.diff(logged["episode"]) == 0)
    assert (logged["following"][goes_on] == logged["observation"][goes_on + 1]).all()
    with pytest.raises(InputError, match="no replay buffer"):
        rlspark.train(rl, "Pendulum-v1", "ppo", buffer_from=table)


def test_a_grid_may_give_a_needed_argument_that_info_names_too(rl):
    table = rlspark.rollouts(
        rl, lambda level: Goal(), lambda _: [0], episodes=1, grid={"level": [4]}, log_info=["level"]
    )
    assert table.select("level", "info_level").distinct().collect() == [(4, 0)]


def test_equal_rows_are_shuffled_apart(rl):
    table = StepTable(rl, rl.spark_session.range(400).selectExpr("id % 2 as action"))
    table.add_actions(Simulator("CartPole-v1"), "action")
    actions = np.concatenate(list(table.records()))["action"]
    assert 150 < np.count_nonzero(np.diff(actions)) < 250
