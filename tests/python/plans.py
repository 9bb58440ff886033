"""Looks into compiled models."""

import json
import struct


def launches(model):
    """Those of the largest shapes."""
    return model.inspect()["buckets"][-1]["launches"]


def launch_names(model):
    return [launch["name"] for launch in launches(model)]


def attention_count(model):
    return sum("attention" in name for name in launch_names(model))


def candidates_in(bucket):
    return [candidate for launch in bucket["launches"] for candidate in launch["rivals"]]


def winners_in(bucket):
    return [launch["rivals"][0]["name"] for launch in bucket["launches"] if launch["rivals"]]


def plan_in(artifact):
    """The plan, and where the kernels start. docs/internals/artifact-format.md has the layout."""
    (size,) = struct.unpack_from("<Q", artifact, 24)
    return json.loads(artifact[64 : 64 + size])["plan"], 64 + size


def kernel_images(artifact):
    plan, start = plan_in(artifact)
    for _, size, *_ in plan["kernels"]:
        yield artifact[start : start + size]
        start += size
