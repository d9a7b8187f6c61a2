"""Remote tasks on Spark: the context, its futures, the driver, the nodes and the pipeline between them."""
