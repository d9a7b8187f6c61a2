"""xacro files."""

import pytest

from rlspark import InputError
from rlspark.sim.files import macros, read_files
from tests.sim.files.parts import joint, link, load, mesh, urdf, write


def test_macros_includes_packages_yaml_and_arguments(tmp_path):
    write(tmp_path / "src/parts/package.xml", "<package><name>legs</name></package>")
    write(tmp_path / "src/parts/leg.yaml", "shin: {mass: 2}\nturn: !degrees 90")
    visual = f"<visual><geometry>{mesh('file://$(find absent)/shin.dae')}</geometry></visual>"
    leg = link("${side.upper()}", "${sizes.shin.mass * $(arg scale)}", more=visual) + joint("hip", "${side.upper()}")
    macro = f"""<robot><xacro:property name="sizes" value="${{xacro.load_yaml('leg.yaml')}}" lazy_eval="false"/>
    <!-- -- --><xacro:macro name="leg" params="side">
    {leg.replace('upper="1"', 'upper="${sizes.turn}"')}</xacro:macro>"""
    write(tmp_path / "src/parts/leg.xacro", macro + "</robot>")
    parts = '<xacro:include filename="$(find legs)/leg.xacro"/>', link("hip"), '<xacro:leg side="left"/>'
    path = urdf(tmp_path / "src/toy", *parts)
    robot, model = load(f"{path} scale:=3")
    assert robot.link_names == ("hip", "LEFT") and model.body_mass.sum() == 7
    assert model.joint("to_LEFT").range[1] == pytest.approx(1.5708, abs=1e-4)
    with pytest.raises(InputError, match=r"toy\.urdf scale:=VALUE"):
        read_files(path)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ('<xacro:leg side="left"/>', "unknown macro name: xacro:leg"),
        ('<xacro:include filename="$(find legs)/leg.xacro"/>', "The package legs is not"),
    ],
)
def test_what_cannot_be_expanded_is_named(part, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_files(urdf(tmp_path, link("hip"), part))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("${[''.__class__ for _ in 'a']}", "no .__class__"),
        ("${(x for x in 'a').gi_frame}", "no .gi_frame"),
        ("${python['vars'](dict)}", "vars"),
        ("${('%c0.real%c' % (123, 125)).format(1)}", "may not read an attribute"),
        ("$(eval find.cell_contents)", "no .cell_contents"),
    ],
)
def test_an_expression_cannot_reach_pythons_insides(expression, message, tmp_path):
    with pytest.raises(InputError, match=f"cannot be expanded.*{message}"):
        read_files(urdf(tmp_path, '<xacro:property name="a" value="1"/>', link(expression)))


def test_an_endless_expression_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(macros, "MAX_SECONDS", 0.2)
    with pytest.raises(InputError, match="longer than the limit"):
        read_files(urdf(tmp_path, '<xacro:if value="${9**9**9}"/>'))
