"""Java, which Spark, Hadoop's file systems and the Kafka broker run on."""
