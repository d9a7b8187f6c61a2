"""Draws one episode's state, as in the paper's Figure 2: a row for each resource, with time running down."""

import numpy as np

from rlspark.deeprm.policies.cluster import Cluster, indices
from rlspark.deeprm.policies.observations import backlog_columns, cells, panel_widths
from rlspark.deeprm.simulation.dynamics import EMPTY, IN_BACKLOG, State
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.policy.parameters import Array

CELL_PIXELS = 8
_GAP, _FREE, _BACKLOG, _FIRST_JOB = range(4)
_SYMBOLS = np.array(list(" .#abcdefghij"))
_HEX = "ffffff e8e8e8 555555 4e79a7 f28e2b e15759 76b7b2 59a14f edc948 b07aa1 ff9da7 9c755f 17becf"
_COLOURS = np.frombuffer(bytes.fromhex(_HEX), np.uint8).reshape(-1, 3)


def as_pixels(cluster: Cluster, jobs: JobSets, state: State) -> Array:
    grid = np.pad(_grid(cluster, jobs, state), 1)
    pixels: Array = _COLOURS[grid].repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
    pixels[::CELL_PIXELS] = pixels[:, ::CELL_PIXELS] = _COLOURS[_GAP]
    return pixels


def as_text(cluster: Cluster, jobs: JobSets, state: State) -> str:
    rows = ("".join(row).rstrip() for row in _SYMBOLS[_grid(cluster, jobs, state)])
    return "\n".join([f"tick {state.tick[0]}: cluster, {cluster.slots} slots, backlog", *rows])


def _grid(cluster: Cluster, jobs: JobSets, state: State) -> Array:
    ahead, demand = indices(cluster.horizon), cells(cluster, jobs.demand)[..., 0]
    starts_in, duration = (state.start - state.tick)[:, 0], jobs.duration[:, 0]
    booked = np.flatnonzero((state.start[:, 0] >= 0) & (starts_in + duration > 0))
    columns = backlog_columns(cluster)
    backlog = np.where(ahead * columns + np.arange(columns) < np.sum(state.start == IN_BACKLOG), _BACKLOG, _FREE)
    bands = []
    for resource, width in enumerate(panel_widths(cluster)):
        panels, used = np.full((cluster.slots + 1, cluster.horizon, width), _FREE), np.zeros_like(ahead)
        for job in booked:
            units = demand[resource, job] * ((ahead >= starts_in[job]) & (ahead < starts_in[job] + duration[job]))
            panels[0, (np.arange(width) >= used) & (np.arange(width) < used + units)] = _colour(int(job))
            used = used + units
        for panel, job in zip(panels[1:], state.slots[:, 0], strict=True):
            if job != EMPTY:
                panel[: duration[job], : demand[resource, job]] = _colour(job)
        shown = [*panels, backlog] if resource == 0 else panels
        bands.append(np.hstack([np.pad(panel, ((0, 1), (0, 1))) for panel in shown]))
    widest = max(band.shape[1] for band in bands)
    return np.vstack([np.pad(band, ((0, 0), (0, widest - band.shape[1]))) for band in bands])[:-1, :-1]


def _colour(job: int) -> int:
    return _FIRST_JOB + job % (len(_COLOURS) - _FIRST_JOB)
