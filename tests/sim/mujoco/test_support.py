import pytest

from rlspark.sim.mujoco.support import approximations, why_not_compiled
from tests.sim.mujoco.scenes import described


def pendulum(joint="", geom="", extra=""):
    return described(
        f"""<worldbody><site name="post" pos="0 0 1"/><geom name="wheel" type="cylinder" size=".1 .1" pos="0 0 .6"/>
        <body name="arm"><joint name="hinge" {joint}/><geom size=".1" {geom}/><site name="tip"/></body>
        </worldbody>{extra}"""
    )


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"extra": '<option integrator="RK4"/>'}, "the rk4 integrator"),
        ({"extra": '<option noslip_iterations="2"/>'}, "noslip"),
        ({"extra": '<option integrator="implicitfast" density="1"/>'}, "a fluid"),
        ({"extra": '<option><flag limit="disable"/></option>'}, 'limit="disable"'),
        ({"extra": '<option><flag override="enable"/></option>'}, 'override="enable"'),
        ({"extra": '<equality><weld body1="arm"/></equality>'}, "weld equalities"),
        ({"extra": '<actuator><position joint="hinge" timeconst=".1"/></actuator>'}, "dynamics of their own"),
        ({"extra": '<actuator><adhesion body="arm" ctrlrange="0 1"/></actuator>'}, "body transmissions"),
        (
            {"extra": '<tendon><spatial><site site="post"/><geom geom="wheel"/><site site="tip"/></spatial></tendon>'},
            "round geoms",
        ),
        (
            {
                "extra": '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>'
                '<worldbody><geom type="hfield" hfield="h" euler="10 0 0"/></worldbody>'
            },
            "height fields that move or are tilted",
        ),
        ({"joint": 'stiffness="1 2"'}, "springs that are not linear"),
        ({"joint": 'range="0 1" margin="1"'}, "margins overlap"),
        ({"geom": 'adhesion="1"'}, "adhesion"),
        ({"geom": 'gap="-.01"'}, "a negative gap"),
    ],
)
def test_what_is_lacking_is_named(parts, named):
    assert named in why_not_compiled(pendulum(**parts))


def test_a_model_past_a_limit_is_told_the_count_and_the_limit():
    balls = '<body><freejoint/><geom size=".1"/></body>' * 22
    assert (
        why_not_compiled(described(f"<worldbody>{balls}</worldbody>"))
        == "it has 132 degrees of freedom, and the limit is 128"
    )


def test_only_shapes_that_touch_at_one_point_are_called_approximate():
    assert why_not_compiled(pendulum()) is None
    assert approximations(pendulum()) == []
    (sentence,) = approximations(pendulum(geom='type="capsule" fromto="0 0 0 0 0 1"'))
    assert "deepest point" in sentence


@pytest.mark.parametrize("option", ['iterations="1"', 'solver="PGS" iterations="50"'])
def test_a_solver_that_the_file_stops_short_is_said_to_converge(option):
    (sentence,) = approximations(pendulum(extra=f"<option {option}/>"))
    assert "converges" in sentence
