"""`rlspark export`."""

import argparse
from typing import Any

from rlspark.cli import trained


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export", help="write a policy as ONNX", description="Writes ONNX, with the normaliser and clipping inside."
    )
    trained.add_policy_flags(parser)
    parser.add_argument("--out", metavar="FILE.onnx", help="default: policy.onnx, or best_policy.onnx, inside RUN")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from rlspark.runs.export import export_onnx
    from rlspark.runs.secrets import without_credentials

    out = trained.output_path(arguments, "best_policy.onnx" if arguments.best else "policy.onnx")
    export_onnx(trained.read_policy(arguments), out)
    print(without_credentials(out))
    return 0
