"""Loads policies from bytes, files, run folders and URLs."""

import os
import zipfile
import zlib
from pkgutil import resolve_name
from typing import Any, cast

from rlspark.errors import InputError
from rlspark.policy.archive import FORMAT, unpack
from rlspark.policy.network import NETWORKS
from rlspark.policy.policy import Policy
from rlspark.storage.files import LocalPath, as_location, open_path
from rlspark.storage.secrets import without_credentials

POLICY_FILE = "policy.npz"

# A file names its kind, never a module, so it cannot choose the code that reads it.
_KINDS = (*NETWORKS, "exported")
_LAZY_KINDS = {
    "deeprm": "rlspark.deeprm.migrations.weights:read_scheduler",
    "scheduler": "rlspark.deeprm.policies.scheduler:SchedulingPolicy.from_archive",
    "backfill": "rlspark.deeprm.policies.backfill:BackfillPolicy.from_archive",
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError)


def policy_from_bytes(data: bytes, source: str = POLICY_FILE, trust: bool = False) -> Policy:
    """The policy in `data`. Errors call it `source`.

    Without `trust`, a network that is more than arithmetic refuses to act, so the rest of its run can still be read.
    """
    try:
        header, arrays = unpack(data)
        if header["format"] <= FORMAT and header["kind"] in _KINDS:
            return Policy.from_archive(header, arrays, trust)
        if header["format"] <= FORMAT and header["kind"] in _LAZY_KINDS:
            policy: Policy = resolve_name(_LAZY_KINDS[header["kind"]])(header, arrays)
            return policy
    except _DAMAGE as error:
        raise InputError(f"{source} is damaged, or is not an rlspark policy: {error}") from None
    raise InputError(
        f"{source} comes from a newer rlspark (format {header['format']}, kind {header.get('kind')!r}; "
        f"this one reads format {FORMAT}). Upgrade rlspark."
    )


def load_policy(source: str | os.PathLike[str], *, trust: bool = False) -> Policy:
    """Loads a policy from a run folder or a policy file, given as a path or an fsspec URL such as s3://bucket/run.

    Args:
        trust: Accepts a network of your own that holds loops or calls into native code. Without it, no code of the
            file's is ever run.
    """
    path, location = open_path(source), as_location(source)
    is_folder = path.path.is_dir() if isinstance(path, LocalPath) else not path.path.partition("?")[0].endswith(".npz")
    try:
        data = (path / POLICY_FILE if is_folder else path).read()
    except Exception as error:  # each store raises its own kinds
        problem = f"Cannot read the policy at {path.name} ({error})."
    else:
        if data is not None:
            policy = policy_from_bytes(data, f"The policy at {path.name}", trust)
            if isinstance(policy, Policy) and policy.kind == "exported":
                cast(Any, policy.network).require_trust()
            return policy
        problem = f"No policy at {path.name}. Give a run folder that holds {POLICY_FILE}, or the file."
    raise InputError(without_credentials(problem, location))
