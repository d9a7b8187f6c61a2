import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.platforms.site import WALK, Site, documented, executors_with_nodes, python_with_a_private_folder

SERVER = f"""PYSPARK_PYTHON={sys.executable} exec spark-submit --master 'local-cluster[2,1,1024]' \
    --conf spark.connect.grpc.binding.address=127.0.0.1 \
    --class org.apache.spark.sql.connect.service.SparkConnectServer spark-internal"""
CLIENT = """
import os, rlspark
rl = rlspark.RLContext(master="sc://localhost:15002", min_workers=2, pipeline=os.environ["PIPELINE"])
print(rl.sync(rl.submit(abs, -7)) * 6, flush=True)
rl.close() if os.environ["PIPELINE"] == "kafka" else input()
"""

site = Site(**{"spark.master.rest.enabled": "false"})
site.start("server", SERVER)
site.wait_for_text("server.log", "Spark Connect server started")
site.start("docs", documented("Spark Connect")[0])
is_over = Path("runs/cartpole/curve.png").exists
site.kill_an_executor_in_mid_run(Path("runs/cartpole/metrics.csv").exists, is_over)
site.finish("docs")
shutil.copy("runs/cartpole/policy.npz", "policy.npz")

Path("tables.py").write_text(documented("Spark Connect", "python")[0])
assert "proposed" in site.run("tables", "python tables.py")
python = python_with_a_private_folder(sys.executable)
site.run("walk", f"SPARK_REMOTE=sc://localhost:15002 {python} {WALK} private runs/walk")
Path("client.py").write_text(CLIENT)
assert "42" in site.run("kafka", "PIPELINE=kafka python client.py")

command = ["env", "PIPELINE=direct", sys.executable, "client.py"]
client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
assert client.stdout.readline() == b"42\n" and len(executors_with_nodes()) == 2
client.kill()
killed_at = time.monotonic()
site.wait_for(lambda: not executors_with_nodes(), seconds=120)
print(f"The nodes ended {time.monotonic() - killed_at:.0f} s after their client.")
