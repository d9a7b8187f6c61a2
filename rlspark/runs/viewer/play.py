"""`play`: works out what it was given, and serves the page for that."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.files import load_policy
from rlspark.robots.robot import Robot
from rlspark.runs.reports.video import frame_of, with_camera
from rlspark.runs.run import Run, as_policy, env_for, manifest_of
from rlspark.runs.store.environment import environment_to_play
from rlspark.runs.store.folder import BEST_POLICY, RunFolder
from rlspark.runs.viewer import access
from rlspark.runs.viewer.figures import figure_of
from rlspark.runs.viewer.handle import Inbox, Page, Viewer
from rlspark.runs.viewer.policies import BEST, LATEST, Policies, RunFollower, wait_for_manifest, watching
from rlspark.runs.viewer.session import Session
from rlspark.settings import Whole, checked
from rlspark.storage.files import as_location
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from rlspark.runs.viewer.server import Server

log = logging.getLogger(__name__)

_MakePage: TypeAlias = Callable[["Server", Inbox], Page]
_ROBOT_FILE = re.compile(r"\.(urdf|xacro|xml|mjcf)(\s+\S+:=.*)?$", re.IGNORECASE)
_NOTEBOOK_PIXELS = 760


class Choices(NamedTuple):
    """As the keywords of `play`."""

    port: int | None
    host: str
    best: bool
    seed: int
    simulator: str | None
    trust: bool


def play(
    source: object,
    *,
    env: object = None,
    port: int | None = None,
    host: str = access.LOOPBACK,
    best: bool = False,
    seed: int = 0,
    simulator: str | None = None,
    trust: bool = False,
) -> Viewer:
    """Serves a page on which a policy plays in the real simulator, to be steered and pushed. A notebook shows it.

    It returns at once, with a handle that has the page's `url`, `close()`, and `wait()`, which blocks until Ctrl-C.

    Args:
        source: A `Run`, a run folder, which is followed as it trains, or a policy. A `Robot` or its file is shown in
            its start pose, with its collision shapes and a slider for each joint.
        env: The environment to play in. By default it is the run's own.
        port: By default, the first free one from 8080 on.
        host: The address to listen on. The page has no password.
        best: Starts with the best policy of `eval_every`, in place of the latest.
        seed: That of the first episode.
        simulator: As in `evaluate`.
        trust: As in `load_policy`.
    """
    if env is not None and is_robot(source):
        raise InputError(f"{source} is a robot, which has no environment. Leave out env, or give a run.")
    choices = Choices(port=port, host=host, best=best, seed=seed, simulator=simulator, trust=trust)
    viewer = serve(source, partial(_environment, source, env, simulator), choices)
    _show_in_notebook(viewer.url)
    return viewer


def serve(source: object, make_env: Callable[[], Simulator], choices: Choices) -> Viewer:
    if find_spec("viser") is None:
        raise InputError('The viewer needs an extra package. In the checkout of rlspark, run: pip install ".[play]"')
    from rlspark.runs.viewer.server import Server

    checked("seed", choices.seed, Whole)
    if choices.best and not (isinstance(source, Run) or _is_run_folder(source)):
        raise InputError(f"Only a run has a best policy, and {_title(source)} is none. Leave out --best (best=).")
    with ExitStack() as resources:
        # First, so that a busy port is reported before a robot takes seconds to load.
        listener = resources.enter_context(access.listen(choices.host, choices.port))
        if is_robot(source):
            make_page = _robot_page(source, choices.simulator, resources)
        else:
            make_page = _run_page(source, make_env(), choices, resources)
        _warn_if_public(listener)
        server = Server(listener, _title(source))
        resources.callback(server.stop)
        inbox: Inbox = SimpleQueue()
        page = make_page(server, inbox)
        return Viewer(access.url_of(listener), page, inbox, resources.pop_all())


def is_robot(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return bool(_ROBOT_FILE.search(str(source))) and not os.path.isdir(source)
    return isinstance(source, Robot)


def _is_run_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not str(source).endswith(".npz") and not is_robot(source)


def _robot_page(source: object, simulator: str | None, resources: ExitStack) -> _MakePage:
    from rlspark.runs.viewer.pages.robot_page import RobotPage

    robot = source if isinstance(source, Robot) else Robot(str(source))
    robot = robot.in_simulator(simulator) if simulator else robot
    return partial(RobotPage, robot, resources.enter_context(robot.worlds(1, "stock")))


def _run_page(source: object, env: Simulator, choices: Choices, resources: ExitStack) -> _MakePage:
    from rlspark.runs.viewer.pages.run_page import RunPage

    follower = RunFollower(str(source), env, choices.trust) if _is_run_folder(source) else None
    policies = follower.read() if follower else _fixed_policies(source, env, choices.trust)
    if choices.best and BEST not in policies.by_name and not _may_get_a_best(source):
        raise InputError(f"{_title(source)} has no {BEST_POLICY}. Train with --eval-every to keep one.")
    live = resources.enter_context(closing(with_camera(env)))
    session = Session(env, live, choices.seed)
    subject = figure_of(env, live) or partial(frame_of, live, env.name, None)
    if callable(subject):
        _check_pictures(subject, env.name)

    def make_page(server: "Server", inbox: Inbox) -> Page:
        page = RunPage(session, subject, policies, BEST if choices.best else LATEST, server, inbox)
        if follower:
            resources.enter_context(watching(follower, policies, lambda news: inbox.put(partial(page.offer, news))))
        return page

    return make_page


def _environment(source: object, env: object, simulator: str | None) -> Simulator:
    manifest = wait_for_manifest(str(source)) if _is_run_folder(source) else manifest_of(source)
    if env is not None:
        return env_for(source, env, simulator)
    if isinstance(source, Run):
        return source.env.in_simulator(simulator)
    if manifest is None:
        raise InputError(f"{source!r} is no run and no robot. If it is a policy, name its environment with env.")
    return environment_to_play(manifest, {}, simulator)


def _fixed_policies(source: object, env: Simulator, trust: bool) -> Policies:
    if isinstance(source, str | os.PathLike):
        source = load_policy(source, trust=trust)
    policies = {LATEST: as_policy(source, env)}
    if isinstance(source, Run) and source.best_policy is not None:
        policies[BEST] = as_policy(source.best_policy, env)
    return Policies(policies)


def _may_get_a_best(source: object) -> bool:
    manifest = RunFolder(str(source)).read_manifest() if _is_run_folder(source) else None
    return bool(manifest and not manifest["stop_reason"] and manifest["options"].get("eval_every"))


def _check_pictures(picture: Callable[[], object], name: str) -> None:
    try:
        picture()
    except InputError as error:
        raise InputError(
            f"{name} has no shapes to show, so the page needs the pictures that `rlspark video` takes. {error}"
        ) from None


def _title(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return without_credentials(as_location(source))
    if isinstance(source, Run):
        return source.out or str(source.manifest["environment"]["name"])
    return source.name if isinstance(source, Robot) else "the policy"


def _warn_if_public(listener: socket.socket) -> None:
    if not access.is_loopback(address := listener.getsockname()[0]):
        log.warning("The page listens on %s with no password, so whoever reaches it can watch and steer.", address)


def _show_in_notebook(url: str) -> None:
    if "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        display = sys.modules["IPython.display"]
        display.display(display.IFrame(url, width="100%", height=_NOTEBOOK_PIXELS))
