"""A spark-submit job that trains a policy. It takes the arguments of `rlspark train`.

spark-submit --master spark://master:7077 scripts/submit_train.py Walker2DBulletEnv-v0 --pipeline kafka://broker:9092
"""

import sys

from rlspark.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
