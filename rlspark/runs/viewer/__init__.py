"""`rlspark play`: a page that shows a policy or a robot. Only `server.py` and `pages/` need viser."""
