"""Each option's one declaration gives its keyword, its flag, its config key and its help."""

import inspect
from dataclasses import fields

import pytest

import rlspark
from rlspark.cli.main import build_parser
from rlspark.cli.train import read_request
from rlspark.runs.options import Options

FLAGS = "--steps 2k --max-env-errors 0 --max-seconds 1.5 --log-info a,b --log-info c --no-isolate --resume --mlflow"
FILE = 'steps = "2k"\nmax-env-errors = 0\nmax_seconds = 1.5\nlog_info = ["a", "b", "c"]\nisolate = false\n'
MEANT = {"steps": 2000, "max_env_errors": 0, "max_seconds": 1.5, "log_info": ["a", "b", "c"], "isolate": False}


def read(*words):
    return read_request(build_parser().parse_args(["train", "CartPole-v1", *words]))


def test_each_option_is_a_keyword_of_train_with_its_help():
    parameters = inspect.signature(rlspark.train).parameters
    for field in fields(Options):
        assert parameters[field.name].default == field.default
        assert f"{field.name}: {field.metadata['help']}" in rlspark.train.__doc__
    with pytest.raises(rlspark.InputError, match="Did you mean 'max_seconds'"):
        rlspark.train(rlspark.InlineContext(), "CartPole-v1", max_second=1)


def test_flags_and_config_keys_are_read_by_their_options_types(tmp_path):
    assert read(*FLAGS.split())[1] == MEANT | {"resume": True, "mlflow": True}
    (config := tmp_path / "run.toml").write_text(FILE + '[settings]\ngamma = "none"')
    request, options, _ = read("--config", str(config))
    assert (options, request.settings) == (MEANT, {"gamma": None})


@pytest.mark.parametrize("text", ["joints,camera", "[joints, camera]", "['joints','camera']"])
def test_a_setting_takes_a_list_of_names_without_quotes(text):
    assert list(read("--set", f"actor_obs={text}")[0].settings["actor_obs"]) == ["joints", "camera"]
