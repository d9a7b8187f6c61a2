import os
import sys
from pathlib import Path

from rlspark.jvm.java import find_java
from rlspark.storage.files import open_path
from tests.platforms.site import QUICK_JVM, SPARK_HOME, WALK, Site, documented, python_with_a_private_folder

HERE = Path.cwd()
NODE = {"hostname": "localhost", "resource.memory-mb": 8192, "resource.cpu-vcores": 4, "vmem-check-enabled": "false"}
NODE |= {"log-dirs": HERE / "logs", "disk-health-checker.max-disk-utilization-per-disk-percentage": 100}
SCHEDULER = {"root.queues": "default", "root.default.capacity": 100, "maximum-am-resource-percent": 1}
SETTINGS = {
    "core-site": {"fs.defaultFS": "hdfs://localhost:8020", "hadoop.tmp.dir": HERE / "hadoop"},
    "hdfs-site": {"dfs.replication": 1},
    "yarn-site": {"yarn.resourcemanager.hostname": "localhost", "yarn.scheduler.minimum-allocation-mb": 128}
    | {f"yarn.nodemanager.{name}": value for name, value in NODE.items()},
    "capacity-scheduler": {f"yarn.scheduler.capacity.{name}": value for name, value in SCHEDULER.items()},
}
LOGGING = """log4j.rootLogger=INFO,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
JAVA = f"java -Xmx256m {QUICK_JVM} --add-opens java.base/java.lang=ALL-UNNAMED"
HADOOP = f"{JAVA} -cp 'conf:{sys.argv[1]}/*' org.apache.hadoop"


def container_says(text):
    return any(text in file.read_text() for file in Path("logs").glob("*/*/std*"))


site = Site(**{"spark.yarn.jars": f"local:{SPARK_HOME}/jars/*", "spark.yarn.maxAppAttempts": 1})
for file, values in SETTINGS.items():
    entries = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>" for name, value in values.items()
    )
    Path(f"conf/{file}.xml").write_text(f"<configuration>{entries}</configuration>")
Path("conf/log4j.properties").write_text(LOGGING)
os.environ.update(HADOOP_CONF_DIR=str(HERE / "conf"), JAVA_HOME=str(Path(find_java()).resolve().parents[1]))
site.run("format", f"{HADOOP}.hdfs.server.namenode.NameNode -format -nonInteractive")
for daemon in ("hdfs.NameNode", "hdfs.DataNode", "yarn.ResourceManager", "yarn.NodeManager"):
    system, name = daemon.split(".")
    site.start(name, f"exec {HADOOP}.{system}.server.{name.lower()}.{name}")
site.wait_for_text("NodeManager.log", "Registered with ResourceManager")
site.wait_for_text("DataNode.log", "successfully registered with NN")

training, doctor = documented("YARN")
site.start("docs", training)
site.kill_an_executor_in_mid_run(lambda: container_says("steps/s"), lambda: container_says("Saved in"))
assert "20 episodes" in site.finish("docs")
Path("policy.npz").write_bytes(open_path("hdfs:///runs/cartpole/policy.npz").read())

# From HDFS, the next two jobs share one unpacked copy of the archive.
site.run("upload", f"{HADOOP}.fs.FsShell -put dist/environment.tar.gz /")
again = training.replace("make pack", "").replace("dist/", "hdfs:///").partition("rlspark eval")[0]
site.run("again", again)
assert container_says("is complete at")
submit, python = again.partition("scripts/submit_train.py")[0], python_with_a_private_folder("environment/bin/python")
site.run("walk", f"{submit} --conf spark.pyspark.driver.python={python} {WALK} {HERE}/private {HERE}/runs/walk")
site.run("doctor", doctor)
