import rlspark
from rlspark.runtime.inline import InlineContext


def test_a_policy_udf_runs_in_the_drivers_python_on_local_spark(rl, spark_context, monkeypatch):
    policy = rlspark.train(InlineContext(), "CartPole-v1", rlspark.ARS(pairs=1), iterations=1, progress=False).policy
    monkeypatch.delenv("PYSPARK_PYTHON", raising=False)
    monkeypatch.setattr(spark_context, "pythonExec", "no-such-python")
    table = rl.spark_session.sql("select array(1, 0, 0, 0) as observation")
    assert table.select(rlspark.policy_udf(policy)("observation")).first()[0] == policy([1, 0, 0, 0])
    assert spark_context.pythonExec == "no-such-python"
