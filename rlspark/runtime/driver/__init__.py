"""The driver's side: global controller, pure scheduler and launcher."""
