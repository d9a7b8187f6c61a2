"""Compiles array code, such as a network or a loss, with the compiler beside it. docs/learner.md gives an outline.

The code runs once on `traced.Traced` arrays, which record a `graph` of matrices. `plan` turns that into calls of a few
kinds of `loops`, and a `routine` compiles and runs them. `gradients` differentiates the graph in reverse mode, and
`fusion` joins its elementwise operations into formulas.

A minibatch goes forward and backward 64 rows at a time, which stay in the cache. One product loop, which keeps a tile
of its result in registers, gives a layer, its input's gradient, its weights' gradient and Muon's steps. A sum over a
minibatch's rows is either a product, or 16 running sums at every vector width.
"""
