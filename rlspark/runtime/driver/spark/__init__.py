"""Every call that the driver makes into Spark."""
