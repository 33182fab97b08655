"""Asks a server for a few tokens, again and again until its input ends. Prints the model or the failure of each."""

import json
import select
import sys
import urllib.request

BODY = json.dumps({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}).encode()
outcomes = []
while not select.select([sys.stdin], [], [], 0.1)[0]:
    try:
        with urllib.request.urlopen(f"{sys.argv[1]}/v1/chat/completions", BODY, timeout=20) as reply:
            outcomes.append(json.load(reply)["model"])
    except (OSError, ValueError) as error:
        outcomes.append(f"failed: {error!r}")
print(json.dumps(outcomes))
