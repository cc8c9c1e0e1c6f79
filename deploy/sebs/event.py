#!/usr/bin/env python3
"""Print the event of the SeBS benchmark 421.llm-inference for a model that is in S3."""

import argparse
import json
from pathlib import Path

PROFILES = json.loads(Path(__file__).with_name("profiles.json").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=PROFILES)
    parser.add_argument("manifest", type=Path, help="the model's manifest, such as a pack's manifest.json")
    parser.add_argument("location", metavar="s3://BUCKET/PREFIX", help="where its files are")
    args = parser.parse_args()
    if not args.location.startswith("s3://"):
        parser.error(f"{args.location!r} is not an S3 location; write s3://BUCKET/PREFIX")
    bucket, _, prefix = args.location.removeprefix("s3://").partition("/")
    try:
        manifest = json.loads(args.manifest.read_bytes())
        model = {"model_id": f"{manifest['model']}@{manifest['revision']}", "files": manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{args.manifest} is not a manifest: {error}")
    print(json.dumps({"bucket": bucket, "model_prefix": prefix, **model, **PROFILES[args.profile]}, indent=2))


if __name__ == "__main__":
    main()
