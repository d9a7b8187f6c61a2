"""The update loop of dense networks, through our own compiler. docs/learner.md says how it works."""
