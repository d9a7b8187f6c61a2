import os
import subprocess
import sys

import pytest

PROGRAM = """
import base64, logging, pathlib, psutil, pyspark, rlspark
from rlspark.runtime import context

folder, draw, drawn = pathlib.Path.cwd(), context.secrets.token_bytes, []
context.secrets.token_bytes = lambda size: drawn.append(draw(size)) or drawn[-1]
logging.basicConfig(filename="driver.log", level=logging.DEBUG)
settings = {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false", "spark.eventLog.dir": folder.as_uri()}
settings |= {"spark.ui.enabled": "false", "spark.log.level": "DEBUG", "spark.local.dir": str(folder)}
spark = pyspark.SparkContext("local[1]", conf=pyspark.SparkConf().setAll(settings.items()))
with rlspark.RLContext(spark, pipeline="kafka") as rl:
    rl.sync(rl.submit(print, "a task ran"))
    places = {"status": f"{rl!r} {rl.status()}".encode()}
    for child in psutil.Process().children(recursive=True):
        places[child] = repr((child.cmdline(), child.environ())).encode()
    places |= {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
spark.stop()
places |= {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
(secret,) = [each for each in drawn if len(each) == 32]
forms = [secret, secret.hex().encode(), repr(secret)[2:-1].encode()]
forms += [base64.b64encode(secret[start:])[:36] for start in range(3)]
assert any(b"SparkListenerTaskStart" in content for content in places.values())
leaks = [place for place, content in places.items() if any(form in content for form in forms)]
assert not leaks, leaks
"""


@pytest.mark.slow
@pytest.mark.usefixtures("kafka_jars")
def test_the_runs_secret_is_in_no_log_file_command_line_or_environment(tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYSPARK_PYTHON": sys.executable}
    with (tmp_path / "output.log").open("w") as output:
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, cwd=tmp_path, env=variables, stdout=output, stderr=output)
    assert done.returncode == 0, (tmp_path / "output.log").read_text()[-4000:]
