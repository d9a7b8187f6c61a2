"""Compiles array code, such as a network or a loss, with the compiler beside it. docs/learner.md gives an outline.

The code runs once on `traced.Traced` arrays, which record a `graph` of matrices. `plan` turns that into calls of a few
kinds of `loops`, and a `routine` compiles and runs them.
"""
