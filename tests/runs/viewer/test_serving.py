"""The server, the run that it follows and the command, with no browser."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import nbclient
import nbformat
import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import rlspark
from rlspark.cli.main import main
from rlspark.errors import InputError
from rlspark.runs.viewer import access, policies
from rlspark.runs.viewer.policies import RunFollower, wait_for_manifest, watching
from tests.runs.toys import Reach
from tests.runs.viewer import puck
from tests.waiting import eventually


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(policies, "_POLL_SECONDS", 0.01)


def get(url, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/", headers=headers)
        return connection.getresponse()


@pytest.mark.parametrize(
    ("host", "origin", "address", "is_answered"),
    [
        ("127.0.0.1:8080", None, "127.0.0.1", True),
        ("localhost:9000", "http://localhost:9000", "127.0.0.1", True),
        ("[::1]:8080", "http://[::1]:8080", "::1", True),
        ("driver:8080", "http://driver:8080", "0.0.0.0", True),
        ("127.0.0.1:8080", "http://127.0.0.1:8888", "127.0.0.1", False),
        ("127.0.0.1:8080", "null", "127.0.0.1", False),
        ("site.example:8080", "http://site.example:8080", "127.0.0.1", False),
        ("driver:8080", "http://site.example", "0.0.0.0", False),
        ("[", None, "127.0.0.1", False),
    ],
)
def test_whose_requests_are_answered(host, origin, address, is_answered):
    assert (access.why_refused(host, origin, address) is None) == is_answered


def test_the_server_is_guarded_and_frees_its_port(capfd, monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("a tunnel was opened"))
    with rlspark.play(puck.FILE, port=0) as viewer:
        address = urlsplit(viewer.url)
        assert address.hostname == "127.0.0.1"
        assert get(viewer.url).getheader("Content-Security-Policy").startswith("default-src 'self'")
        assert get(viewer.url, Host="site.example").status == 403
        options = {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None}
        with connect(f"ws://{address.netloc}", origin=viewer.url, **options) as own:
            assert own.recv(timeout=30)
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://{address.netloc}", origin="http://site.example", **options)
        assert viewer._page._drawing._server.request_share_url() is None
    access.listen("127.0.0.1", address.port).close()
    assert capfd.readouterr().out == ""


def test_a_busy_port_is_refused_if_it_was_asked_for_and_otherwise_passed_over(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert main(["play", str(puck.FILE), "--port", str(port)]) == 2
        assert f"Port {port} of 127.0.0.1 is in use. Give another with --port" in capsys.readouterr().err
        monkeypatch.setattr(access, "USUAL_PORT", port)
        with access.listen("127.0.0.1", None) as listener:
            assert listener.getsockname()[1] > port


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "nowhere is not a run folder"),
        ("nothing.urdf", {}, "nothing.urdf"),
        (puck.FILE, {"port": 70000}, "port must be .* to 65,535"),
        (puck.FILE, {"host": ""}, "host must be"),
        (puck.FILE, {"best": True}, "Only a run has a best policy"),
        (puck.FILE, {"env": puck.Puck}, "is a robot, which has no environment"),
        (abs, {}, "name its environment with env"),
        (abs, {"env": Reach}, "has no shapes to show.*rlspark video"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(InputError, match=message):
        rlspark.play(source, **{"port": 0} | options)


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(InputError, match=re.escape('pip install ".[play]"')):
        rlspark.play(puck.FILE)


def test_a_run_that_keeps_no_best_policy_says_how_to(run_folder):
    with pytest.raises(InputError, match="Train with --eval-every"):
        rlspark.play(run_folder, env=puck.Puck, best=True, port=0)


def test_a_run_is_followed_from_before_its_first_checkpoint(run_folder):
    (run_folder / "policy.npz").unlink()
    follower = RunFollower(run_folder, rlspark.Simulator(puck.Puck), trust=False)
    news = [follower.read()]
    assert news == [({}, "Waiting for the run's first checkpoint.")]

    def gains():
        return {name: policy.layers[0][0].item() for name, policy in news[-1].by_name.items()}

    with watching(follower, news[0], news.append):
        for gain in (2, 3):
            puck.policy(gain).save(run_folder / "policy.npz")
            eventually(lambda gain=gain: gains() == {"latest": gain})
        puck.policy(4).save(run_folder / "best_policy.npz")
        eventually(lambda: gains() == {"latest": 3, "best": 4})
        assert news[-1].progress == "Trained for 6 steps so far."
        assert news[-1].by_name["latest"] is news[-2].by_name["latest"]

        (run_folder / "policy.npz").write_text("damaged")
        eventually(lambda: "is damaged" in news[-1].progress)
        assert gains() == {"latest": 3, "best": 4}


def test_a_run_that_has_only_locked_its_folder_is_waited_for(run_folder, tmp_path, caplog):
    caplog.set_level("INFO", "rlspark")
    (tmp_path / ".lock").touch()
    with ThreadPoolExecutor() as pool:
        manifest = pool.submit(wait_for_manifest, tmp_path)
        eventually(lambda: "Waiting" in caplog.text)
        shutil.move(run_folder / "run.json", tmp_path)
        assert manifest.result()["algorithm"]["name"].lower() == "ars"


@pytest.mark.slow
def test_the_command_needs_no_gl_and_ends_cleanly_on_ctrl_c(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    command = [sys.executable, "-m", "rlspark", "play", "a1/a1.urdf", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert get(process.stdout.readline().strip()).status == 200
            process.send_signal(signal.SIGINT)
            out, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, out) == (0, "") and "Traceback" not in errors


@pytest.mark.slow
def test_a_notebook_shows_the_page_in_the_cell():
    sources = f"import rlspark\nviewer = rlspark.play({str(puck.FILE)!r}, port=0)", "viewer.close()\nviewer"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbclient.execute(notebook)
    (frame,), (handle,) = (cell.outputs for cell in notebook.cells)
    url = re.search(r'<iframe.*src="(http://127.0.0.1:\d+)"', frame.data["text/html"], re.DOTALL)[1]
    assert handle.data["text/plain"] == f"<Viewer at {url}, closed>"


def test_code_that_a_run_names_is_trusted_no_more_than_by_eval(run_folder, capsys):
    manifest = json.loads((run_folder / "run.json").read_text())
    manifest["environment"] |= {"name": "builtins:print", "source": "builtins:print", "kwargs": {"end": "it ran"}}
    (run_folder / "run.json").write_text(json.dumps(manifest))
    assert main(["eval", str(run_folder)]) == 2
    refusal = capsys.readouterr().err
    assert main(["play", str(run_folder), "--port", "0"]) == 2
    assert capsys.readouterr().err == refusal
    with pytest.raises(InputError) as raised:
        rlspark.play(run_folder, port=0)
    assert str(raised.value) in refusal and "it ran" not in capsys.readouterr().out
