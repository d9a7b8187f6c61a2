"""Jobs for spark-submit, benchmarks and other tools that are not part of the package."""
