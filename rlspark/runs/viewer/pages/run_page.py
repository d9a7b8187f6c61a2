"""The page on which a policy plays."""

from collections.abc import Callable

import viser
from PIL import Image

from rlspark.runs.viewer.figures import Figure
from rlspark.runs.viewer.handle import Inbox
from rlspark.runs.viewer.pace import Pace
from rlspark.runs.viewer.pages.controls import Controls, as_html, set_input
from rlspark.runs.viewer.pages.drawing import FigureDrawing, PictureDrawing
from rlspark.runs.viewer.pages.reward_plot import RewardPlot
from rlspark.runs.viewer.pages.task_panels import SteeringPanel, add_pushes, add_terrain
from rlspark.runs.viewer.policies import LATEST, Policies
from rlspark.runs.viewer.session import Session
from rlspark.storage.secrets import without_credentials

_SPEEDS = {"real speed": 1.0, "half": 0.5, "a quarter": 0.25, "a tenth": 0.1}
_SCENE_SECONDS, _PANEL_SECONDS = 1 / 65, 0.15
_SLOW_SHARE = 0.9


class RunPage:
    """It plays only while a browser shows it, so a forgotten viewer takes no core from a training."""

    def __init__(
        self,
        session: Session,
        subject: Figure | Callable[[], Image.Image],
        policies: Policies,
        chosen: str,
        server: viser.ViserServer,
        inbox: Inbox,
    ) -> None:
        self._session, self._server, self._chosen = session, server, chosen
        self._pace = Pace(session.step_seconds)
        self._is_paused, self._error = False, ""
        self._scene_is_old = self._plot_is_old = False
        self._next_scene = self._next_panel = 0.0
        self._drawing = (
            FigureDrawing(server, subject) if isinstance(subject, Figure) else PictureDrawing(server, subject)
        )
        controls = Controls(server.gui, inbox)
        self._add_playback(controls)
        self._add_task_panels(controls)
        if isinstance(subject, Figure) and subject.collision_shapes and isinstance(self._drawing, FigureDrawing):
            controls.checkbox("Collision shapes", False, self._drawing.show_collision_shapes)
        # Last, since its height changes, which would move a control from under the pointer.
        server.gui.add_divider()
        self._status = server.gui.add_html("")
        self._plot = RewardPlot(server.gui)
        self.offer(policies)
        self._draw_panel()

    def offer(self, policies: Policies) -> None:
        self._policies = policies
        self._policy_menu.options = tuple(policies.by_name) or (LATEST,)
        self._choose(self._chosen)

    def advance(self, now: float) -> float:
        if self._is_paused or not self._session.has_policy or not self._server.get_clients():
            self._pace.rest()
        else:
            for _ in range(self._pace.steps_due(now)):
                self._step()
        if self._scene_is_old and now >= self._next_scene:
            self._scene_is_old, self._next_scene = False, now + _SCENE_SECONDS
            self._drawing.draw(self._session.episode_seconds)
        if now >= self._next_panel:
            self._next_panel = now + _PANEL_SECONDS
            self._draw_panel()
        return self._pace.next_step

    def show_error(self, error: Exception) -> None:
        self._is_paused, self._error = True, without_credentials(f"{type(error).__name__}: {error}")

    def _add_playback(self, controls: Controls) -> None:
        buttons = {"Pause": self._toggle_pause, "Step": self._step_once, "Reset": self._reset}
        controls.buttons("Episode", dict(buttons), hint="Keys: space, N and R")
        for key, (label, effect) in zip(("space", "N", "R"), buttons.items(), strict=True):
            controls.key(key, label, effect)
        controls.dropdown("Playback", list(_SPEEDS), self._set_speed)
        self._policy_menu = controls.dropdown("Policy", [LATEST], self._choose)

    def _add_task_panels(self, controls: Controls) -> None:
        session, self._steering_panel = self._session, None
        if session.terrain:
            add_terrain(controls, session, session.terrain, self._reset)
        if session.steering and session.steering.sliders:
            controls.gui.add_divider()
            self._steering_panel = SteeringPanel(controls, session.steering)
        if session.can_be_pushed:
            controls.gui.add_divider()
            add_pushes(controls, session)

    def _choose(self, name: str) -> None:
        """Until a run has a best policy, its latest stands in."""
        self._chosen = name
        playing = name if name in self._policies.by_name else LATEST
        set_input(self._policy_menu, playing)
        if playing in self._policies.by_name:
            self._session.use(self._policies.by_name[playing])

    def _set_speed(self, name: str) -> None:
        self._pace.speed = _SPEEDS[name]
        self._pace.rest()

    def _toggle_pause(self) -> None:
        self._is_paused, self._error = not self._is_paused, ""

    def _step_once(self) -> None:
        self._is_paused = True
        if self._session.has_policy:
            self._step()

    def _step(self) -> None:
        self._session.step()
        self._scene_is_old = self._plot_is_old = True

    def _reset(self) -> None:
        self._session.reset()
        self._scene_is_old, self._error = True, ""

    def _draw_panel(self) -> None:
        session, pace = self._session, self._pace
        lines = [*session.status(), session.last_ending, self._policies.progress, self._error]
        if self._is_paused:
            lines.append("Paused. Press Pause again to go on.")
        elif pace.achieved < _SLOW_SHARE * pace.speed:
            lines.append(f"This machine plays it at {pace.achieved:.0%} of real speed.")
        self._status.content = as_html(lines)
        if self._steering_panel:
            self._steering_panel.draw()
        if self._plot_is_old:
            self._plot_is_old = False
            self._plot.draw(session.rewards)
