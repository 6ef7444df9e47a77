"""Validates design and process files against the printed JSON Schemas, with the jsonschema package."""

from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, run_command, run_json_command, save_matrix
from jsonschema import Draft7Validator
from ruamel.yaml import YAML


def is_valid(kind, text):
    schema = run_json_command("schema", kind)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema).is_valid(YAML(typ="safe").load(text))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/*.yaml")), ids=lambda path: path.parent.name)
def test_every_example_validates(path):
    assert is_valid("design", path.read_text())


def test_every_built_in_process_validates():
    for process in run_json_command("processes")["processes"]:
        assert is_valid("process", run_command("processes", process["name"]).stdout), process


def test_design_file_from_init_validates():
    run_command("init", save_matrix(np.eye(3)))
    assert is_valid("design", Path("design.yaml").read_text())


@pytest.mark.parametrize(
    ("kind", "valid_text", "invalid_text"),
    [
        ("design", "model: m.onnx", "modle: m.onnx"),
        ("design", "limits: {max_output_error: 0.1}", "limits: {max_output_eror: 0.1}"),
        ("design", "mesh: reck", "mesh: rek"),
        ("design", "data: {test: {samples: x.npy}, mean: 1}", "data: {test: {sample: x.npy}, mean: 1}"),
        ("design", "system: {laser_power: 10 uW}", "system: {laser_power: 10 mV}"),
        ("process", "{extends: ideal, heater: {p_pi: 20 mW}}", "{extends: ideal, heater: {p_py: 20 mW}}"),
        ("process", "{extends: ideal, heater: {p_pi: 20 mW}}", "{name: mine, heater: {p_pi: 20 mW}}"),
        ("process", "{extends: slm, slm: {lookup: a.csv}}", "{extends: slm, slm: {lookups: a.csv}}"),
    ],
)
def test_invalid_key_or_value_does_not_validate(kind, valid_text, invalid_text):
    assert is_valid(kind, valid_text) and not is_valid(kind, invalid_text)
