"""One compiled step against one of MuJoCo itself, along MuJoCo's own trajectories."""

import numpy as np
import pytest

from rlspark.sim.mujoco.support import why_not_compiled
from scripts.bench.mujoco_states import one_step_errors
from tests.sim.mujoco.scenes import ASSETS, SHAPES, contact_counts, described, wandered

LIMB = '<geom type="capsule" fromto="0 0 0 .2 .03 0" size=".03" contype="0" conaffinity="0"/>'

ARM = f"""
<worldbody>
  <site name="post" pos=".1 .2 .9"/>
  <body name="upper" pos="0 0 1" euler="10 20 30" gravcomp=".7">
    <joint name="slide" type="slide" axis="1 1 0" stiffness="40" springref=".02" range="-.03 .03"
           actuatorgravcomp="true" actuatorfrcrange="-4 4"/>
    <joint name="shoulder" axis="0 1 0" pos="0 0 .05" ref="10" damping=".3" armature=".01" frictionloss=".2"/>{LIMB}
    <body pos=".2 0 0">{LIMB}
      <body name="lower" pos=".2 0 0">
        <joint name="elbow" axis="0 0 1" range="-20 40" margin=".02" solimplimit=".8 .99 .05 .3 1.5"/>{LIMB}
        <site name="tip" pos=".2 0 .02" euler="0 30 0"/>
        <body pos=".2 0 0">
          <joint name="wrist" type="ball" pos=".01 0 0" damping=".02" stiffness=".3" range="0 40" armature=".002"/>
          {LIMB}
        </body>
      </body>
    </body>
    <body pos="0 .1 0"><joint name="thumb" axis="1 0 1" damping=".05" armature=".005"/>{LIMB}</body>
    <body pos="0 -.1 0"><joint name="finger" axis="0 1 1" damping=".05" armature=".005"/>{LIMB}</body>
  </body>
</worldbody>
<tendon>
  <fixed name="along" range="-.5 .5" stiffness="2" springlength="-.1 .1" damping=".1" frictionloss=".05">
    <joint joint="shoulder" coef=".5"/><joint joint="elbow" coef="-1"/>
  </fixed>
  <fixed name="across" damping=".05"><joint joint="thumb" coef="1"/><joint joint="elbow" coef=".5"/></fixed>
  <spatial name="rope" stiffness="5" range="0 .8"><site site="post"/><site site="tip"/></spatial>
</tendon>
<equality><joint joint1="finger" joint2="thumb" polycoef=".1 -.8 .2 0 0" solref="-2000 -60"/></equality>
<actuator>
  <motor joint="slide" gear="3" ctrlrange="-.8 .8"/>
  <position joint="shoulder" kp="30" kv="1" forcerange="-12 12" gear="1.5" armature=".01" damping=".1"/>
  <velocity joint="elbow" kv=".4"/>
  <general tendon="along" gaintype="affine" gainprm="1 .3 -.05" biastype="affine" biasprm=".1 -1 -.2"/>
  <position tendon="across" kp="1" kv=".1"/>
  <motor joint="wrist" gear=".1 .2 -.1"/>
  <motor site="tip" gear="1 0 .5 0 .1 0"/>
</actuator>"""

LOOPS = f"""
<option integrator="implicitfast"/>
<worldbody>
  <site name="hook" pos=".2 0 1"/>
  <body name="crank" pos="0 0 1"><freejoint/>{LIMB}<site name="end" pos=".2 0 0"/>
    <body name="left" pos=".2 0 0"><joint axis="0 1 0"/>{LIMB}</body>
    <body name="right" pos="0 .05 0"><joint type="ball"/>{LIMB}</body>
  </body>
  <body pos="5 0 1"><freejoint/><geom type="box" size=".02 .05 .1" pos=".03 .01 0"/></body>
</worldbody>
<equality><connect body1="left" body2="right" anchor=".1 0 .1"/><connect site1="end" site2="hook"/></equality>"""

DRONE = f"""
<option density="1.2" viscosity=".01" wind="1 0 .5"/>
<worldbody><body pos="0 0 1"><freejoint/>{LIMB}<body pos="0 .1 0" euler="0 40 0">{LIMB}</body></body></worldbody>"""


def errors_of(xml, **wandering):
    description = described(xml)
    assert why_not_compiled(description) is None
    states = wandered(description.model, **wandering)
    return *one_step_errors(description, states), contact_counts(description.model, states)


@pytest.mark.parametrize(
    "xml",
    [ARM, '<option integrator="implicitfast"/>' + ARM, LOOPS, DRONE],
    ids=["euler", "implicitfast", "loops and a tumbling body", "drag"],
)
def test_joints_tendons_and_actuators(xml):
    speeds, positions, _ = errors_of(xml, spread=0.3)
    assert np.median(speeds) < 2e-5
    assert speeds.max() < 1e-3
    assert positions.max() < 1e-5


@pytest.mark.parametrize("options", ['cone="pyramidal" impratio="2"', 'cone="elliptic" impratio="10"'])
def test_every_shape_on_a_sloping_floor_with_every_condim(options):
    surfaces = ['condim="1" priority="1"', 'condim="3" friction="1.5"', 'condim="4" margin=".004"', 'condim="6"']
    bodies = "".join(
        f'<body pos="{number * 0.3} 0 .08"><freejoint/>'
        f'<geom name="{name}" {shape} contype="0" {surfaces[number % 4]}/></body>'
        for number, (name, shape) in enumerate(SHAPES.items())
    )
    speeds, _, contacts = errors_of(
        f"""<option {options} timestep=".004"/>{ASSETS}
        <worldbody><geom name="floor" type="plane" size="0 0 1" euler="8 0 0" friction=".7 .02 .01" solref=".03 .8"/>
        {bodies}</worldbody>
        <contact><pair geom1="box" geom2="floor" friction=".9 .4 .01 .002 .004" condim="6"/></contact>"""
    )
    assert np.median(contacts) > 7
    assert np.median(speeds) < 1e-4
    assert np.quantile(speeds, 0.98) < 3e-3


def dropped_on(lower, uppers):
    """Each of the `uppers` falls on a free `lower` of its own, which a spring holds up."""
    bodies = "".join(
        f"""<body pos="{number * 0.5} 0 0"><joint type="slide" stiffness="3000" damping="30"/>
              <joint type="ball" stiffness="5" damping=".1"/><geom {SHAPES[lower]}/></body>
            <body pos="{number * 0.5 + 0.01} .005 .15"><joint type="slide"/><joint type="ball" damping=".002"/>
              <geom {SHAPES[upper]}/></body>"""
        for number, upper in enumerate(uppers)
    )
    return f"{ASSETS}<worldbody>{bodies}</worldbody>"


@pytest.mark.parametrize(
    ("lower", "uppers"),
    [("box", ["sphere", "capsule", "box"]), ("capsule", ["sphere", "capsule"]), ("cylinder", ["sphere"])],
)
def test_primitives_against_each_other(lower, uppers):
    speeds, _, contacts = errors_of(dropped_on(lower, uppers), steps=320)
    assert np.mean(contacts >= len(uppers)) > 0.3
    assert np.median(speeds[contacts > 0]) < 1e-4
    assert np.quantile(speeds, 0.95) < 3e-3


def test_other_convex_shapes_touch_at_mujocos_deepest_point():
    """MuJoCo finds a curved shape's normal only to about 1e-3 itself."""
    one_point = '<option><flag multiccd="disable"/></option>'
    speeds, _, contacts = errors_of(
        one_point + dropped_on("rock", ["sphere", "ellipsoid", "cylinder", "rock"]), steps=320
    )
    assert np.mean(contacts == 4) > 0.2
    assert np.median(speeds[contacts > 0]) < 5e-3
    assert np.quantile(speeds, 0.95) < 3e-2
    assert speeds[contacts == 0].max() < 1e-4


def test_a_light_finger_at_the_end_of_a_long_arm_keeps_its_digits():
    finger = '<geom size=".003" pos=".004 0 0" contype="0" conaffinity="0"/>'
    speeds, _, _ = errors_of(
        f"""<worldbody><body><joint axis="0 1 0"/><geom size=".1" pos="1 0 0"/>
        <body pos="2 0 0"><joint axis="0 1 1"/>{finger}</body></body></worldbody>""",
        spin=0.5,
    )
    assert speeds.max() < 1e-4


def test_one_constraints_allowance_for_rounding_does_not_hide_anothers_miss():
    """A light finger is jammed between a stiff mimic and its limit, while a pendulum starts and stops slipping."""
    description = described(
        f"""<worldbody>
          <body><joint axis="0 1 0" frictionloss=".6"/>{LIMB}</body>
          <body><joint name="finger" range="-1 0" solreflimit=".004 1"/>
            <geom size=".003" contype="0" conaffinity="0"/></body>
        </worldbody>
        <equality><joint joint1="finger" polycoef="1 0 0 0 0" solref=".004 1" solimp=".99 .99 .001"/></equality>"""
    )
    states = wandered(description.model, spin=0.5)
    states.qacc_warmstart[:, 0] *= -1
    speeds, _ = one_step_errors(description, states)
    assert speeds.max() < 1e-3


RARITIES = {
    "inertia without mass": f"""<worldbody><body><joint axis="0 1 0"/>{LIMB}
        <body><inertial pos="0 0 0" mass="0" diaginertia=".01 .01 .01"/></body></body></worldbody>""",
    "a joint's force range under a tendon's servo": f"""<option integrator="implicitfast"/>
        <worldbody><body><joint name="hinge" axis="0 1 0" actuatorfrcrange="-.1 .1"/>{LIMB}</body></worldbody>
        <tendon><fixed name="cord"><joint joint="hinge" coef="1"/></fixed></tendon>
        <actuator><position tendon="cord" kp="3" kv="1"/></actuator>""",
    "a tumbling body with armature": f"""<option integrator="implicitfast" timestep=".01"/>
        <worldbody><body><joint type="free" armature=".001" damping=".01"/>
        <geom {SHAPES["box"]}/></body></worldbody>""",
    "solrefs of mixed formats": f"""<worldbody>
        <body><joint axis="0 1 0" range="-1 1" solreflimit="-1000 1"/>{LIMB}</body>
        <body><joint axis="0 1 0" range="-1 1" solreflimit=".05 0"/>{LIMB}</body></worldbody>""",
    "a paddle that turns about its centre of mass": f"""<worldbody><geom type="plane" size="0 0 1"/>
        <body pos="0 0 .05"><joint axis="0 1 0"/><geom {SHAPES["box"]}/></body></worldbody>""",
    "boxes stacked flush": f"""<worldbody><geom {SHAPES["box"]}/>
        <body pos="0 0 .062"><joint type="slide"/><geom {SHAPES["box"]}/></body></worldbody>""",
    "parallel capsules": f"""<worldbody><geom {SHAPES["capsule"]} euler="90 0 0"/>
        <body pos="0 .02 .062"><joint type="slide"/><geom {SHAPES["capsule"]} euler="90 0 0"/></body></worldbody>""",
}


@pytest.mark.parametrize("name", RARITIES)
def test_rare_parts_and_exact_poses(name, tmp_path, monkeypatch):
    # MuJoCo writes its warnings to a file.
    monkeypatch.chdir(tmp_path)
    speeds, _, _ = errors_of(RARITIES[name], spread=0.2)
    assert speeds.max() < 1e-5
