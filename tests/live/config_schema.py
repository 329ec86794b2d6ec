"""Checks the config's JSON schema.

It must accept the example and every config in the docs, and reject a few wrong ones.
"""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

from jsonschema import Draft7Validator

ROOT = Path(__file__).parents[2]

schema = json.loads(
    subprocess.run(
        [os.environ["TEND"], "config", "schema"], check=True, stdout=subprocess.PIPE
    ).stdout
)
Draft7Validator.check_schema(schema)
validator = Draft7Validator(schema)

pages = "".join(
    page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
)
for config in [
    (ROOT / "config.example.toml").read_text(),
    *re.findall(r"```toml\n(.*?)```", pages, re.DOTALL),
]:
    validator.validate(tomllib.loads(config))
for wrong in [
    "[jobs.a]\nevry = '1h'",
    "[models.a]\napi = 'other'\nname = 'x'",
    "[gateway]\nmax_runs = 'many'",
]:
    assert not validator.is_valid(tomllib.loads(wrong)), wrong
