"""A job's record, and whether a run is the job that a record describes."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from augpipe.job.checksums import Checksums
from augpipe.job.spec import SplitJob
from augpipe.job.state import OR_ELSE, OtherJobError, Record, rounds_of
from augpipe.shards.versions import installed_versions

_COUNTS = "copies", "paired_copies"  # these may rise, and change no copy that exists


def new_record(job: SplitJob, checksums: Checksums) -> Record:
    """Its id differs whenever the pixels may, and is the same for a copy of the source, on any rank."""
    identity, content, versions = _identity(job), checksums.source_digest(job.images), installed_versions()
    return {
        "id": _digest([{name: value for name, value in identity.items() if name not in _COUNTS}, content, versions]),
        "identity": identity,
        "content": content,
        "stamp": job.stamp,
        "options": job.options,
        "rounds": job.rounds,
        "policy": {"name": job.recipe.policy.name, **job.recipe.policy.to_json()},
        "classes": job.index.classes,
        "source": job.source,
        "native": job.survey.size,
        "rejects": job.index.rejects,
        "versions": versions,
    }


def settle(job: SplitJob, record: Record, checksums: Checksums, place: str, may_grow: bool) -> tuple[SplitJob, Record]:
    """The job with the record's id and copies, and the record with any copies that the job adds."""
    before, now = record["identity"], _identity(job)
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    only_counts = set(changed) <= set(_COUNTS)
    added, added_paired = (now[name] - before[name] for name in _COUNTS)
    if changed and not (only_counts and may_grow and added >= added_paired >= 0):
        if "policy" in changed:
            before = before | {"policy": f"{record['policy']['name']}, {before['policy']}"}
            now = now | {"policy": f"{job.recipe.policy.name}, {now['policy']}"}
        raise OtherJobError(
            f"{place} holds another job's {job.name} split:{_changes(changed, before, now, 'not set')}\n"
            + "Copies can be added once a job is finished, and none can be taken away, plain or paired. " * only_counts
            + f"Restore these to resume it, {OR_ELSE}."
        )
    touched = "content" in record and record["stamp"] != job.stamp
    if touched and (content := checksums.source_digest(job.images)) != record["content"]:
        raise source_changed(job, "this job began", record["content"], content)
    job = replace(job.with_copies(now["copies"], now["paired_copies"], rounds_of(record)), id=record["id"])
    return job, record | {"identity": now, "options": job.options, "rounds": job.rounds} if changed else record


def source_changed(job: SplitJob, since: str, before: str, now: str) -> OtherJobError:
    return OtherJobError(
        f"Files of {job.source} have changed since {since}: their checksum was {before}, is {now}. "
        f"Restore them, {OR_ELSE}."
    )


def require_same_versions(record: Record, place: str) -> None:
    """Before anything is added to an output or repaired in it."""
    before, now = record["versions"], installed_versions()
    if changed := [name for name in before if before[name] != now.get(name)]:
        raise OtherJobError(
            f"{place} was made with other versions, which may give other pixels:"
            f"{_changes(changed, before, now, 'not installed')}\nInstall those to go on with it, {OR_ELSE}."
        )


def _identity(job: SplitJob) -> dict[str, Any]:
    """What must be equal for two runs to be one job, and can be told without reading any image."""
    index, policy = job.index, job.recipe.policy
    inputs = f"{len(index):,} samples of {int(index.images['size'].sum(dtype='i8')):,} bytes"
    return {
        "source": f"{inputs} in {len(index.classes)} classes ({index.fingerprint()})",
        "policy": f"{len(policy)} sub-policies ({_digest(policy.sub_policies)})",
        **job.options,
    }


def _changes(names: list[str], before: dict[str, Any], now: dict[str, Any], absent: str) -> str:
    return "".join(f"\n  {name}: was {before.get(name, absent)}, is {now.get(name, absent)}" for name in names)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]
