"""Every scheduling decision. It is pure: no clock, thread, socket or Spark call."""
