"""Large YAML files are cut into blocks. The parser, given the whole file, says what must come of that."""

import random

import pytest

from provisor.api.files.yaml_blocks import Irregular
from provisor.api.files.yaml_files import read_blocks, read_whole, read_yaml
from provisor.bench.dumps import pod_dump
from provisor.model.errors import InvalidInput

SAMPLE = """\
# a dump
---
apiVersion: v1
items:
- kind: Pod
  metadata:
    annotations:
      applied: |
        {"a": 1}
        b:
          - c

      kept: |+
        text

      folded: one two
        three
      quoted: "one: 2026-01-02T03:04:05Z
        two: é"
    # a comment
    creationTimestamp: "2026-01-01T00:00:01Z"
    managedFields:
    - fieldsV1:
        f:spec:
          .: {}
          k:{"name":"a b"}:
            f:image: {}
      time: 2026-01-01T00:00:02Z
  spec:
    hostNetwork: y
    on: 010
    args:
      - 'echo: x'
      - - 1e3
      -
        a: '1'
kind: List
---
kind: Node
status:
  time: '2026-03-01T00:00:02Z'
  none:
"""
ODD = [
    "a: &x 1",
    "b: *x",
    "<<: {a: 1}",
    "? a",
    ": b",
    "{a: 1}",
    "a: [1,",
    "2]",
    'a: "b',
    'c"',
    "- a",
    "- a: 1",
    "-",
    "-a: 1",
    "---",
    "--- a",
    "...",
    "",
    "# 2026-02-02T03:04:05Z",
    "\ta: 1",
    "a: >2",
    "a:",
    "a",
    "kind: A",
    "%YAML 1.1",
    "a: b: c",
    "a: !!str 1",
    "# \x01",
    "a: b\rc: d",
    "a: b\u2028c: d",
    "time: 2026-05-05T00:00:00Z",
    "a: b:",
    "null: ~",
    "2026-05-05T00:00:00Z: 1",
    "2026-06-05T00:00:00Z: 1",
    "a: /b",
    "a: 0x1F",
    "\ufeffa: 1",
    "a: {a: 1, b: 2026-07-05T00:00:00Z, a: 2026-08-05T00:00:00Z}",
    "name: kube-api-access-12345",
    "fieldsV1: 2026-09-05T00:00:00Z",
    "annotations: 2026-10-05T00:00:00Z",
]


def outcome(read, data):
    try:
        return list(read(data))
    except InvalidInput as error:
        return str(error)


@pytest.mark.parametrize("text", [SAMPLE, SAMPLE.replace("\n", "\r\n"), pod_dump(12)], ids=range(3))
def test_what_kubectl_writes_is_read_in_blocks(text):
    assert read_blocks(text.encode()) == list(read_whole(text.encode()))


def test_a_damaged_file_is_read_as_the_parser_reads_it_or_left_to_the_parser(tries=4000):
    draw, cut = random.Random(0), 0
    for _ in range(tries):
        lines = SAMPLE.split("\n")
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(lines))
            line = " " * draw.choice([0, 0, 1, 2, 2, 4, 4, 6, 8]) + draw.choice(
                [*ODD, *[lines[at].strip()] * 9]
            )
            lines[at : at + draw.randint(0, 1)] = [line]
        data = "\n".join(lines).encode()
        try:
            assert read_blocks(data) == outcome(read_whole, data), data.decode()
            cut += 1
        except Irregular:
            pass
    assert tries / 40 < cut < tries


def nested(depth):
    return "".join(f"{' ' * level}a:\n" for level in range(depth))


@pytest.mark.parametrize(
    ("tail", "says"),
    [
        (nested(201), "nested more than 200"),
        (nested(70) + " " * 70 + "a: " + "[" * 140 + "]" * 140 + "\n", "nested more than 200"),
        ("kind: Pod\n", "two kinds"),
        ("a: b: c\n", "not valid YAML"),
        (
            "a:\n- &a0 [1]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "aliases stand for",
        ),
    ],
    ids=range(5),
)
def test_a_large_file_has_the_same_limits_and_errors(tail, says):
    data = (pod_dump(12) + tail).encode()
    assert len(data) > 2**16
    assert says in outcome(read_yaml, data)
    assert outcome(read_yaml, data) == outcome(read_whole, data)
