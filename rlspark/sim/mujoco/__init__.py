"""MuJoCo, and its step on the compiled engine.

    Stage              Modules                            Method
    Place the bodies   kinematics                         World axes, about each body's own origin, so that float32
                                                          keeps a finger's inertia
    Smooth forces      smooth, actuators, lengths         Recursive Newton-Euler (Featherstone, 2008)
    Find contacts      collision/                         Loops over tables of pairs, behind bounding spheres. Closed
                                                          forms for primitives, and portal refinement for the rest
    List constraints   joints, floor_contacts,            MuJoCo's soft constraints, each a convex cost (Todorov, 2014)
                       body_contacts, costs
    Solve              newton, quadratic                  Newton's method from the last answer, with a line search
    Move               integration                        Semi-implicit Euler, with dampers taken implicitly

`kernels` puts the stages together, `compiled` runs them, and `stock` is MuJoCo itself behind the same calls.

A contact with the floor adds a stiffness to its body's inertia, so a Newton step is one pass of the articulated-body
algorithm, and both its work and its code are linear in the joints. Equalities need a sparse factor, and contacts
between bodies a dense one. Worlds that need the dense factor are moved into the same blocks. Projected Gauss-Seidel,
which Bullet's engine uses, needs about a hundred sweeps to come as near to MuJoCo, and is then several times slower.
"""
