"""PyBullet, and its multibody step on the compiled engine.

    Stage               Modules                Method
    Drive the joints    forces                 Actuators, springs and dampers, which `stock` runs on NumPy's arrays
    Place the links     kinematics             In world axes, about an origin that travels with the robot, which keeps
                                               float32 accurate
    Find contacts       collision, manifold    Convex shapes against the floor, and capsules against each other
    Accelerate          dynamics               Recursive Newton-Euler, composite rigid bodies and a factor of the mass
                                               matrix (Featherstone, 2008)
    Solve constraints   joints, contacts,      Projected Gauss-Seidel over limits, dry friction, mimics, normals and
                        impulses               friction, in Bullet's order and with its rule for stopping
    Move                stepping               Semi-implicit Euler

`parts` divides a description into Bullet's links. From those, `loading` writes a URDF for PyBullet, and `translation`
makes the compiled engine's model. PyBullet's drag, its limit of 100 on every speed and its own joint motors are off.
Only the five walkers, which are read from the body that their environment loads, keep the first two. They also keep the
stock environment's habits: link poses are one substep old, and foot contacts one step old.

PyBullet has no armature, so a mass on a rail of its own is geared to the joint. The solver then takes at least 4 sweeps
for each time that the armature exceeds the links' inertia. The compiled engine adds armature to the mass matrix.
PyBullet adds 1 mm around a hull, so each hull is shrunk by that first.

Known causes of the differences between the two engines:

- Bullet sorts contacts with an unstable sort, in which the shapes of one link tie, and the compiled engine takes them
  in the file's order. A few sweeps do not converge, so the order shows when two shapes of HalfCheetah's torso touch.
- Humanoid's forearms meet other links up to 15 mm earlier in PyBullet, probably because they are thinner than its
  collision margin.
- Laikago's median error in the air is 3e-6. About half of its error in contact goes when its toes' spinning friction is
  taken out, and the rest is unexplained.
- In float32, a contact or a limit can begin one substep apart. Where Ant presses on a limit, the state's last bit
  changes a velocity by up to 4e-2.
"""
