"""Looks into compiled models."""


def launches(model):
    """Those of the largest shapes."""
    return model.inspect()["buckets"][-1]["launches"]


def launch_names(model):
    return [launch["name"] for launch in launches(model)]


def attention_count(model):
    return sum("attention" in name for name in launch_names(model))
