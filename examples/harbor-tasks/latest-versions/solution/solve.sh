#!/bin/sh
python3 - > /app/latest.json <<'END'
import json


def rank(version):
    core, _, tag = version.partition("+")[0].partition("-")
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in tag.split(".")]
    return [int(number) for number in core.split(".")], not tag, parts


with open("/app/releases.txt") as file:
    releases = [words for words in map(str.split, file) if len(words) == 2]
print(json.dumps(dict(sorted(releases, key=lambda release: rank(release[1])))))
END
